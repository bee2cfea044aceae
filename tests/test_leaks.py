"""Drawn splits have no leaks, supplied splits report leaks, and training ignores test data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kgenb
from kgenb.experiments.folds import load_fold_graphs

FAST_SETTINGS = dict(embedding_dim=16, max_epochs=3, eval_every=1, progress=False)


def draw_pairs(counts, prefixes, size, seed=0):
    ids = np.random.default_rng(seed).integers(counts, size=(size, 2))
    return sorted({(f"{prefixes[0]}{a}", f"{prefixes[1]}{b}") for a, b in ids if a != b})


PEOPLE, LINKS = draw_pairs([150, 150], "pp", 1200), draw_pairs([60, 200], "dg", 900)
PARENTS = [(a, ["father_of", "mother_of"][n % 2], b) for n, (a, b) in enumerate(PEOPLE)]
CHILDREN = [(b, "child_of", a) for a, b in PEOPLE]
GENES = [(disease, "has_gene", gene) for disease, gene in LINKS]
COPY = [(g, "linked", d) for d, g in LINKS[::2] + draw_pairs([60, 200], "dg", 400, seed=1)]
FACTS = pd.DataFrame(PARENTS + CHILDREN, columns=["head", "relation", "tail"])
SOURCES = {
    "broader inverse": {"source": PARENTS + CHILDREN},
    "some relations": {"source": PARENTS + CHILDREN[::3], "hold_out": "father_of"},
    "target": {"source": PARENTS + CHILDREN, "target": "father_of"},
    "auxiliary": {"source": GENES, "auxiliary": [COPY]},
    "qualifiers": {
        "source": FACTS.assign(since=np.arange(len(FACTS)) % 7 + 0.5),
        "qualifiers": "since",
    },
}


def count_shared_pairs(graph):
    pairs = [
        {frozenset(t[::2]) for t in getattr(graph, s).tolist()} for s in ("train", "valid", "test")
    ]
    assert all(pairs)
    return sum(map(len, pairs)) - len(set().union(*pairs))


@pytest.mark.parametrize("name", SOURCES)
def test_drawn_splits_and_folds_have_disjoint_entity_pairs(name):
    graph = kgenb.load(SOURCES[name])
    folds = [] if name == "qualifiers" else load_fold_graphs(graph, 3).values()
    for drawn in (graph, *folds):
        assert count_shared_pairs(drawn) == 0 and kgenb.inspect(drawn).leaks.empty
        assert len(drawn.merge_all_splits().train) == len(graph.merge_all_splits().train)
    if name == "some relations":
        assert set(graph.relations.decode(graph.test[:, 1])) == {"father_of"}


def test_auxiliary_table_preserves_held_out_pairs_and_triple_count():
    alone, joined = kgenb.load(GENES), kgenb.load(SOURCES["auxiliary"])
    targets = [g.entities.decode(g.get_evaluation_queries("test").target) for g in (alone, joined)]
    assert targets[0] == targets[1]
    assert len(joined.merge_all_splits().train) == len(GENES) + len(set(COPY))


def test_random_pairs_are_predictable_only_with_leaks(tmp_path):
    options = dict(embedding_dim=128, progress=False)
    drawn = kgenb.train(PARENTS + CHILDREN, out=tmp_path / "drawn", **options)
    assert drawn.metrics["mrr"] == drawn.metrics["mrr_without_leaks"] < 0.07  # guessing gives 0.04

    # Training has the reverse of every second test triple.
    test, valid, removed = PARENTS[::10], PARENTS[5::10], set(CHILDREN[::20])
    train = [t for t in PARENTS + CHILDREN if t not in test + valid and t not in removed]
    graph = kgenb.Graph.from_triples("leaky", {"train": train, "valid": valid, "test": test})
    study = kgenb.study(graph, groups="all", n_runs=2, workers=1, out=tmp_path / "leaky", **options)
    run, row = study.runs["all"][0], study.table().loc["all"]
    assert run.metrics["mrr"] == run.ranking.compute_metrics()["mrr"] > 0.2
    assert run.metrics["mrr_without_leaks"] < 0.1 and row.mrr_without_leaks < 0.1
    assert row.leak_share == pytest.approx(0.5, abs=0.05) and 0 < row.popularity_mrr < 0.07
    report = study.report()._repr_html_()
    assert "Without those leaks" in report and "most popular answers alone" in report


def test_leak_share_includes_validation_triples_with_train_on_valid(tmp_path):
    splits = {"train": PARENTS[60:] + CHILDREN[60:], "valid": CHILDREN[:30], "test": PARENTS[:60]}
    graph, leak_shares = kgenb.Graph.from_triples("family", splits), []
    for train_on_valid in (False, True):
        options = FAST_SETTINGS | dict(
            model="DistMult", train_on_valid=train_on_valid, out=tmp_path / str(train_on_valid)
        )
        folds = kgenb.cross_validate([graph, graph], folds=1, **options)
        leak_shares.append(folds.table().leak_share[1])
    assert leak_shares == pytest.approx([0, 0.5], abs=0.07)


@pytest.mark.parametrize(
    "data, settings",
    [
        ("nations", dict(model="DistMult", lr_schedule="plateau", plateau_patience=1)),
        ("atlas", dict(model="HyNT")),
        (GENES, dict(model="KDGene", candidates_only=True)),
        (GENES, dict(model="DistMult", candidates_only=True)),
    ],
    ids=["triples", "facts", "pools", "sampled pools"],
)
def test_training_is_independent_of_the_test_split(data, settings, tmp_path):
    graph = kgenb.load(data)
    if data == "atlas":
        facts = {**graph.facts, "test": graph.facts["test"].take(np.arange(20))}
        other = graph.from_facts(graph.name, graph.entities, graph.relations, facts, graph.dated)
    elif graph.task:  # one gene and one disease occur in the test split alone
        is_moved = (graph.train[:, ::2] == graph.train[0, ::2]).any(1)
        other = replace(graph, train=graph.train[~is_moved])
        graph = replace(other, test=np.r_[graph.test, graph.train[is_moved]])
    else:
        other = replace(graph, test=graph.test[:5])
    if graph.task:
        other = replace(
            other,
            task=graph.task._replace(candidates=other.get_observed_targets(graph.task.relations)),
        )
    runs = [
        kgenb.train(g, out=tmp_path / g.digest, **FAST_SETTINGS | settings) for g in (graph, other)
    ]
    assert runs[0].history.loss.equals(runs[1].history.loss)
    assert graph.task or runs[0].history.valid_mrr.equals(runs[1].history.valid_mrr)
