"""Task graphs through the public API: candidates, metrics and cross-validation."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kgenb
from kgenb.cli.main import main
from kgenb.data.generated import clinic
from kgenb.data.popularity import rank_by_popularity
from kgenb.evaluation.recall import compute_recall_metrics
from kgenb.experiments.folds import draw_fold

FAST_SETTINGS = dict(embedding_dim=16, max_epochs=4, eval_every=2, progress=False)


@pytest.fixture(scope="module")
def fold():
    """Unlike a single split, a fold tests diseases that have no gene in training."""
    return draw_fold(kgenb.load("clinic"), 5, 0, 1)


@pytest.fixture(scope="module")
def study(fold, tmp_path_factory):
    out = tmp_path_factory.mktemp("task")
    return kgenb.study(
        fold, model="KDGene", groups="all", n_runs=2, workers=1, out=out, **FAST_SETTINGS
    )


@pytest.mark.parametrize(
    "settings",
    [
        dict(model="TransE", num_neg=5),
        dict(model="RotatE", objective="all_entities", candidates_only=True),
        dict(model="ConvE", num_neg=5, candidates_only=True),
        dict(model="CP", candidates_only=True, group_by_query=True),
        dict(model="HyNT"),
    ],
    ids=lambda settings: settings["model"],
)
def test_predictions_are_restricted_to_candidates(settings, tmp_path):
    clinic()["pairs"].to_csv(file := tmp_path / "pairs.csv", index=False)
    run = kgenb.load_run(kgenb.train(file, out=tmp_path / "run", **FAST_SETTINGS | settings).path)
    queries = pd.DataFrame({"head": ["disease0", None], "tail": [None, "gene10"]})
    answers = run.predict(queries=queries, relation="has_gene", k=999, include_known=True)
    kinds = answers.entity.str.rstrip("0123456789").groupby(answers["head"]).unique()
    assert kinds.map(list).to_dict() == {"disease0": ["gene"], "": ["disease"]}
    assert set(run.ranking.top.ravel()) <= set(run.graph.task.candidates)
    assert len(run.ranking.above) == len(run.graph.test)


def compute_plain_metrics(run, narrowed):
    """Steps 1 to 3 of the paper's evaluation, one disease at a time."""
    graph, hits, precisions = run.graph, 0, []
    known, labels = np.r_[graph.train, graph.valid], np.array(graph.entities.labels)
    for disease in np.unique(graph.test[:, 0]):
        true = set(labels[graph.test[graph.test[:, 0] == disease, 2]])
        genes = run.predict(
            head=labels[disease], relation="has_gene", k=999, include_known=True
        ).entity
        genes = genes[~genes.isin(labels[known[known[:, 0] == disease, 2]])]
        if narrowed:
            genes = genes[:100][genes[:100].isin(labels[graph.test[:, 2]])]
        y = genes[:50].isin(true).to_numpy()
        hits += y.sum()
        precisions.append((y * y.cumsum() / (1 + np.arange(len(y)))).sum() / min(50, len(true)))
    return [hits / len(graph.test), np.mean(precisions)]


def test_both_protocols_match_their_definitions(study):
    run = study.runs["all"][0]
    for protocol in ("all", "narrowed"):
        metrics = run.task_metrics(protocol).loc[("all", "model"), ["hr@50", "map@50"]]
        assert metrics.tolist() == pytest.approx(compute_plain_metrics(run, protocol == "narrowed"))
    assert run.metrics["map@10"] == run.task_metrics()["map@10"]["all", "model"]


def test_cold_start_head_is_counted_and_logs_warning(study, fold, caplog):
    cold = np.setdiff1d(fold.test[:, 0], fold.train[:, 0])
    assert study.ensemble().task_metrics().n_heads["cold", "popularity"] == len(cold) > 0

    warm = fold.train[0, 0]
    answers = study.predict(head=fold.entities.labels[warm], relation="has_gene")
    assert set(answers.query_degree) == {(fold.train[:, 0] == warm).sum()} and not caplog.text
    answers = study.predict(head=fold.entities.labels[cold[0]], relation="has_gene")
    assert set(answers.query_degree) == {0} and "Training has no " in caplog.text


def test_stability_is_measured_among_the_candidates(study, fold):
    assert len(study.group().per_query()) == len(fold.test)
    assert study.table().chance["all"] == pytest.approx(10 / len(fold.task.candidates), rel=0.1)
    assert study.report().exists()


def test_training_is_independent_of_test_fold(study, fold, tmp_path):
    other = kgenb.train(
        replace(fold, test=fold.test[:5]), model="KDGene", out=tmp_path, **FAST_SETTINGS
    )
    run = study.runs["all"][0]
    assert (other.fingerprint, other.valid_metrics) == (run.fingerprint, run.valid_metrics)


def test_train_on_valid_keeps_test_metrics(fold, tmp_path):
    run = kgenb.train(fold, model="CP", train_on_valid=True, out=tmp_path, **FAST_SETTINGS)
    assert len(run.training_graph.train) == len(fold.train) + len(fold.valid)
    assert run.valid_metrics == {} and run.metrics["hr@50"] > 0 and run.best_epoch == 4


@pytest.mark.slow
def test_cross_validation_from_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in clinic().items():
        table.to_csv(f"{name}.csv", index=False)
    pd.Series([f"gene{g}" for g in range(200)], name="candidate").to_csv("genes.csv", index=False)
    command = (
        "cross-validate --data_dir pairs.csv --auxiliary pathways.csv --candidates genes.csv "
        "--model kdgene --cell gru --max_epochs 2 --n_folds 2 --json --workers"
    )
    results = []
    for extra_arguments in ("1 --out a", "2 --out b"):
        assert main(f"{command} {extra_arguments}".split()) == 0
        results.append(json.loads(capsys.readouterr().out)["summary"]["hr@10"])
    assert results[0] == results[1] and results[0]["std"] > 0
    assert len(kgenb.load_cross_validation("a").runs[2].graph.task.candidates) == 200

    assert main("inspect --data_dir pairs.csv --no-target".split()) == 0
    assert "candidates" not in capsys.readouterr().out


@pytest.mark.slow
def test_disgenet_matches_the_authors_figures(tmp_path):
    graph = kgenb.load("DisGeNET", fold=1)
    seen = graph.merge_into_train("valid")
    popular = compute_recall_metrics(
        graph.test[:, 0], rank_by_popularity(seen, "test", as_list=True)[1]
    )
    assert [popular["hr@10"], popular["hr@50"]] == pytest.approx([0.034, 0.101], abs=5e-4)

    metrics = kgenb.train(
        graph, model="KDGene", train_on_valid=True, max_epochs=20, out=tmp_path
    ).metrics
    assert metrics["hr@10"] > 0.297 and metrics["hr@50"] > 0.498 and metrics["map@10"] > 0.251
