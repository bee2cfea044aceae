"""The default recipe from a user's side: its search, its members and its workers."""

import json
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from loky import ProcessPoolExecutor

import kgenb
from kgenb.config.resolution import resolve
from kgenb.execution import subruns
from kgenb.runs.assembly import assemble
from kgenb.runs.storage import WEIGHTS
from kgenb.training.trainer import Trainer

SMALL = dict(members=3, embedding_dim=48, max_epochs=3, num_shared=8, progress=False)
SMALL |= dict(path_reranking=False)  # test_paths.py covers it


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return kgenb.train("umls", out=tmp_path_factory.mktemp("reference"), workers=1, **SMALL)


@pytest.fixture
def searches(monkeypatch):
    search, calls = subruns.search_weights, []
    monkeypatch.setattr(subruns, "search_weights", lambda score: calls.append(1) or search(score))
    return calls


def test_result_is_independent_of_worker_count(reference, tmp_path, monkeypatch):
    initialise, pools = ProcessPoolExecutor.__init__, []
    monkeypatch.setattr(
        ProcessPoolExecutor,
        "__init__",
        lambda *arguments, **keywords: pools.append(1) or initialise(*arguments, **keywords),
    )
    run = kgenb.train("umls", out=tmp_path, workers=2, **SMALL)
    assert len(pools) == 2  # the search and the members share their workers
    assert (run.fingerprint, run.metrics) == (reference.fingerprint, reference.metrics)
    assert np.array_equal(run.ranking.top_scores, reference.ranking.top_scores)
    assert run.search.equals(reference.search)


def test_submitted_run_equals_trained_run(reference, tmp_path):
    run = kgenb.submit("umls", kgenb.Local(1), out=tmp_path, **SMALL)
    assert run.fingerprint == reference.fingerprint


def test_interrupted_run_repeats_no_step_and_repairs_a_member(reference, tmp_path, monkeypatch):
    plan_step, steps = Trainer.plan_step, []

    def plan_and_interrupt(trainer, examples, epoch, batch):
        steps.append((trainer.settings.seed_init, trainer.settings.reg_entity_weight, epoch, batch))
        if len(steps) % 150 == 0:
            signal.raise_signal(signal.SIGINT)
        return plan_step(trainer, examples, epoch, batch)

    monkeypatch.setattr(Trainer, "plan_step", plan_and_interrupt)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        while not (tmp_path / "subruns/member-00/result.json").exists():
            with pytest.raises(KeyboardInterrupt):
                kgenb.train("umls", out=tmp_path, **SMALL)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert len(steps) == len(set(steps)) > 300
    monkeypatch.undo()
    (tmp_path / "subruns/member-00" / WEIGHTS).write_bytes(b"truncated")
    assert kgenb.train("umls", out=tmp_path, **SMALL).fingerprint == reference.fingerprint


def test_study_and_refit_share_one_search(reference, searches, tmp_path):
    study = kgenb.study("umls", groups="all", n_runs=2, workers=1, out=tmp_path, **SMALL)
    first, second = study.runs["all"]
    assert first.fingerprint == reference.fingerprint != second.fingerprint
    refit = second.refit(progress=False)
    assert len(searches) == 1 and refit.config.max_epochs == 3
    weights = {run.config.reg_entity_weight for run in (reference, first, second, refit)}
    assert len(weights) == 1


def test_search_is_independent_of_test_split(reference, tmp_path):
    graph = kgenb.load("umls")
    run = kgenb.train(replace(graph, test=graph.test[:5]), out=tmp_path, **SMALL)
    assert run.search.equals(reference.search) and run.fingerprint == reference.fingerprint


def test_finished_run_trains_nothing_and_keeps_no_subrun(reference, searches):
    repeated = kgenb.train("umls", out=reference.path, **SMALL)
    assert repeated.resumed_from == 3 and not searches
    assert not [path for path in reference.path.iterdir() if path.is_dir()]
    assert json.loads((reference.path / "config.json").read_bytes())["settings"]["tune_n3"]


def test_named_model_can_be_tuned(tmp_path):
    options = dict(model="CP", objective="shared", embedding_dim=8, max_epochs=1, progress=False)
    tuned = kgenb.train("nations", tune_n3=True, out=tmp_path / "tuned", **options)
    weights = dict.fromkeys(
        ["reg_entity_weight", "reg_relation_weight"], tuned.config.reg_entity_weight
    )
    assert (
        kgenb.train("nations", out=tmp_path / "fixed", **options, **weights).fingerprint
        == tuned.fingerprint
    )


@pytest.mark.parametrize("overrides", [{}, {"reg_entity_weight": 0.01}])
def test_divergence_is_reported(overrides, tmp_path):
    with pytest.raises(kgenb.KgenbError, match="lower lr"):
        kgenb.train("nations", out=tmp_path, lr=1e12, **SMALL, **overrides)


@pytest.mark.parametrize("model", ["DistMult", "TransE", "KDGene"])
def test_sparse_updates_equal_dense_updates(model, monkeypatch):
    ids = np.random.default_rng(0).integers([400, 3, 400], size=(300, 3)).astype(str).tolist()
    graph = kgenb.Graph.from_triples("random", dict.fromkeys(["train", "valid", "test"], ids))
    settings = resolve(model=model, objective="sampled", num_neg=3, batch_size=8, max_epochs=1)
    settings = settings.replace(
        relation_prediction=0.1, relation_sample=2, init_scale=1, embedding_dim=8
    )
    sparse = assemble(graph, settings)[0]
    monkeypatch.setattr(type(sparse.objective), "enable_sparse_updates", lambda objective: None)
    dense = assemble(graph, settings)[0]
    assert sparse.objective.sparse_tables and not dense.objective.sparse_tables
    for trainer in (sparse, dense):
        list(trainer.iter_steps())
    torch.testing.assert_close(
        sparse.get_state_tensors(), dense.get_state_tensors(), rtol=1e-3, atol=1e-4
    )
