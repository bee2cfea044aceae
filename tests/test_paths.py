"""Path reranking, probabilities and explanations, through every interface."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kgenb
from kgenb.cli.main import main
from kgenb.execution import subruns
from kgenb.runs.storage import RULES, VALIDATION_FIT

SETTINGS = dict(model="TransE", embedding_dim=8, num_neg=5, max_epochs=2, progress=False)
QUERY = dict(head="person0", relation="term1")


@pytest.fixture(scope="module")
def graph():
    frame = kgenb.load("kinship").to_frame()
    frame = frame[frame.relation.isin(["term0", "term1", "term2", "term15", "term16"])]
    parts = {name: part.values[:, :3].tolist() for name, part in frame.groupby("split")}
    return kgenb.Graph.from_triples("kin", parts)


@pytest.fixture(scope="module")
def study(graph, tmp_path_factory):
    options = dict(groups="all", n_runs=2, workers=1, path_reranking=True)
    return kgenb.study(graph, out=tmp_path_factory.mktemp("paths") / "study", **options, **SETTINGS)


@pytest.fixture
def run(study):
    return study.runs["all"][0]


def read_fit(run):
    return [(run.path / name).read_bytes() for name in (RULES, VALIDATION_FIT)]


def test_named_model_is_reranked_only_on_request(graph, run, tmp_path):
    plain = kgenb.train(graph, out=tmp_path, **SETTINGS)
    assert plain.fingerprint == run.fingerprint and run.is_reranked and not plain.is_reranked
    assert plain.metrics["mrr"] == plain.metrics["embedding_mrr"] == run.metrics["embedding_mrr"]
    assert run.metrics["mrr"] > plain.metrics["mrr"] + 0.3
    triple = dict(QUERY, tail=run.predict(**QUERY).entity[0])
    assert plain.explain(**triple).equals(run.explain(**triple)) and len(run.explain(**triple))


@pytest.mark.parametrize("is_vote", [False, True])
def test_mrr_describes_the_answers_of_predict(graph, study, run, is_vote):
    predictor, test = study.ensemble() if is_vote else run, graph.to_frame("test")[:20]
    queries = test.assign(tail=None)
    ranks = []
    for query, target in zip(queries.to_dict("records"), test["tail"], strict=True):
        answers = predictor.predict(**query, k=200, include_known=True)
        ranks.append(
            1 + answers[~answers.known | (answers.entity == target)].entity.tolist().index(target)
        )
    assert ranks == predictor.ranking.ranks()[:20].tolist()


@pytest.mark.parametrize("is_vote", [False, True])
def test_probability_is_a_function_of_the_query_and_keeps_the_order(graph, study, run, is_vote):
    predictor, columns = study.ensemble() if is_vote else run, ["score", "probability"]
    answers = predictor.predict(**QUERY, k=200, include_known=True).set_index("entity")
    assert answers.probability.is_monotonic_decreasing and answers.probability.between(0, 1).all()
    subset = predictor.predict(**QUERY, candidates=answers.index[5::7], k=4).set_index("entity")
    assert subset[columns].equals(answers.loc[subset.index, columns])
    batch = predictor.predict(
        queries=pd.DataFrame({"head": graph.entities.labels}), relation="term1"
    )
    batch = batch[batch["head"] == "person0"].set_index("entity")
    assert batch[columns].equals(answers.loc[batch.index, columns])
    scored = predictor.score(
        [("person1", "term0", "person2"), *(("person0", "term1", t) for t in answers.index)]
    )
    assert scored[columns][1:].values.tolist() == answers[columns].values.tolist()


def test_fit_is_independent_of_test_answers_and_thread_count(graph, tmp_path):
    options = dict(members=2, embedding_dim=8, max_epochs=1, reg_entity_weight=0.02, progress=False)
    tails = np.random.default_rng(0).permutation(graph.test[:, 2])
    shuffled = replace(graph, test=np.c_[graph.test[:, :2], tails])
    first = kgenb.train(graph, out=tmp_path / "a", workers=1, **options)
    subruns.finish_run(shuffled, first.config, tmp_path / "b", thread_count=3)
    second = kgenb.load_run(tmp_path / "b")
    assert first.is_reranked and read_fit(first) == read_fit(second)
    assert first.valid_metrics == second.valid_metrics and first.metrics != second.metrics


@pytest.mark.slow
def test_refit_keeps_the_weights_and_mines_again(study, run, tmp_path, monkeypatch):
    monkeypatch.setattr("kgenb.runs.merging._fit_on_probes", None)
    refits = study.refit(out=tmp_path / "study", workers=1, progress=False)
    pairs = [
        (run, run.refit(tmp_path / "run", progress=False)),
        (study.runs["all"][1], refits.runs["all"][1]),
    ]
    for original, refit in pairs:
        assert refit.scorer.weights.blend.offsets.equal(original.scorer.weights.blend.offsets)
        assert (
            refit.path_index.get_rules(0).support.sum()
            > original.path_index.get_rules(0).support.sum()
        )
    assert "probability" in refits.predict(**QUERY)
    assert "before the refit" in refits.report(tmp_path / "a.html", **QUERY).read_text(
        encoding="utf-8"
    )


@pytest.mark.slow
def test_training_on_validation_fits_on_a_probe(graph, run, tmp_path):
    trained = kgenb.train(
        graph, out=tmp_path / "a", train_on_valid=True, path_reranking=True, **SETTINGS
    )
    assert read_fit(trained)[1] == read_fit(run)[1] and trained.fingerprint != run.fingerprint
    plain = kgenb.train(graph, out=tmp_path / "b", train_on_valid=True, **SETTINGS)
    assert "probability" not in plain.predict(**QUERY)
    with pytest.raises(kgenb.KgenbError, match="not calibrated"):
        plain.predict(relation="term1")


@pytest.mark.parametrize("name", [RULES, VALIDATION_FIT])
def test_damaged_fit_is_refused_and_rebuilt(graph, run, name, tmp_path):
    directory = shutil.copytree(run.path, tmp_path / "copy")
    (directory / name).unlink()
    with pytest.raises(kgenb.KgenbError, match="is missing"):
        kgenb.load_run(directory).predict(**QUERY)
    assert read_fit(kgenb.train(graph, out=directory, path_reranking=True, **SETTINGS)) == read_fit(
        run
    )


def test_tiny_validation_split_disables_reranking(graph, tmp_path):
    run = kgenb.train(
        replace(graph, valid=graph.valid[:3]), out=tmp_path, path_reranking=True, **SETTINGS
    )
    assert not run.is_reranked and run.predict(**QUERY).probability.between(0, 1).all()


def test_command_line_matches_python(study, run, tmp_path, capsys):
    def run_command(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    pairs = run_command("predict", study.path, "--relation", "term1", "-k", 3)
    assert pairs == study.predict(relation="term1", k=3).to_dict("records")
    triple = {name: pairs[0][name] for name in ("head", "relation", "tail")}
    options = [f"--{name}={label}" for name, label in triple.items()]
    paths = run_command("explain", study.path, *options, "--plot", tmp_path / "a.svg")["paths"]
    assert [list(map(tuple, row["path"])) for row in paths] == run.explain(**triple).path.tolist()
    run_command("report", run.path, *options[:2], "-k", 2, "--out", tmp_path / "a.html")
    assert triple["head"] in (tmp_path / "a.html").read_text(encoding="utf-8")
