"""Directories in format 1, as users have them on disk. Never regenerate these."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import kgenb
from kgenb.models.registry import build_model

STORED = Path(__file__).parent / "format_1"
SETTINGS = dict(model="DistMult", embedding_dim=4, num_neg=3, batch_size=2, max_epochs=5)


@pytest.fixture
def stored_directory(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "stored"))


def test_stored_study_loads(stored_directory):
    study = kgenb.load_study(stored_directory / "study")
    run = study.runs["all"][0]
    assert study.table(k=2).loc["all", ["mrr", "overlap"]].tolist() == pytest.approx(
        [0.5666667, 0.25]
    )
    assert (run.fingerprint, len(run.history)) == ("87a7fef762174771", 5)
    assert run.ranking.compute_metrics() == run.metrics

    vectors, treats = run.embeddings(), run.weights()["relations"][1]
    answers = run.predict(head="aspirin", relation="treats")
    assert sorted(answers.entity) == ["007", "NA", "β-catenin"]
    assert np.allclose(
        answers.score, vectors.loc[answers.entity] @ (vectors.loc["aspirin"] * treats)
    )


def test_repeated_study_reuses_stored_runs(stored_directory):
    graph = kgenb.load_run(stored_directory / "study/runs/reference").graph
    study = kgenb.study(graph, out=stored_directory / "study", groups="all", n_runs=2, **SETTINGS)
    assert study.runs["all"][0].fingerprint == "87a7fef762174771"


def test_a_checkpoint_resumes(stored_directory):
    finished = kgenb.load_run(stored_directory / "study/runs/reference")
    resumed = kgenb.train(
        finished.graph, out=stored_directory / "unfinished", progress=False, **SETTINGS
    )
    assert resumed.resumed_from == 2
    assert np.allclose(resumed.embeddings(), finished.embeddings(), atol=1e-4)


def test_model_shapes_match_stored_shapes(stored_directory):
    graph = kgenb.load_run(stored_directory / "study/runs/reference").graph
    for name, shapes in json.loads((stored_directory / "shapes.json").read_bytes()).items():
        model = build_model(graph, kgenb.Settings(model=name, embedding_dim=16))
        assert {key: list(values.shape) for key, values in model.state_dict().items()} == shapes


FINISHED = json.loads((STORED / "finished.json").read_bytes())


@pytest.mark.parametrize("name", FINISHED)
def test_every_kind_of_run_gives_its_stored_answers(name):
    run, expected = kgenb.load_run(STORED / "finished" / name), FINISHED[name]
    assert (run.fingerprint, run.metrics["mrr"]) == (expected["fingerprint"], expected["mrr"])
    query = {key: expected[key] for key in ("head", "relation")}
    scores = run.predict(**query, k=20, include_known=True).set_index("entity").score
    expected_scores = {
        label: score for label, score in expected["scores"].items() if label != query["head"]
    }
    assert scores[list(expected_scores)].to_dict() == pytest.approx(expected_scores, rel=1e-4)


@pytest.mark.parametrize("name", sorted(path.name for path in (STORED / "interrupted").iterdir()))
def test_every_kind_of_checkpoint_resumes(name, stored_directory):
    finished = kgenb.load_run(stored_directory / "finished" / name)
    settings = finished.config.values("identity") | {"progress": False}
    resumed = kgenb.train(finished.graph, out=stored_directory / "interrupted" / name, **settings)
    assert resumed.resumed_from == 1
    np.testing.assert_allclose(resumed.history.loss, finished.history.loss, rtol=1e-3)


def test_a_refit_a_sweep_and_a_cross_validation_open():
    refit = kgenb.load_run(STORED / "refit")
    assert refit.is_refit and refit.fingerprint == "3708989303d49b52"
    assert len(refit.predict(head="e0", relation="r0", k=2)) == 2
    trials = kgenb.load_sweep(STORED / "sweep").table()
    assert trials.valid_mrr.tolist() == pytest.approx([0.3282738, 0.2583333])
    folds = kgenb.load_cross_validation(STORED / "cross_validation").table()
    assert folds.mrr.tolist() == pytest.approx([0.3702381, 0.4871795])


def test_a_user_model_opens_and_resumes_with_its_stored_digest(stored_directory, monkeypatch):
    monkeypatch.syspath_prepend(stored_directory / "user_model")
    model = "stored_model:Scaled"
    finished = kgenb.load_run(stored_directory / "user_model/finished", model)
    assert len(finished.predict(head="e0", relation="r0", k=2)) == 2
    settings = finished.config.values("identity") | {"progress": False}
    resumed = kgenb.train(
        finished.graph, out=stored_directory / "user_model/interrupted", **settings
    )
    np.testing.assert_allclose(resumed.history.loss, finished.history.loss, rtol=1e-3)
