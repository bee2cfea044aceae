"""Measure docs/evidence.md: python scripts/path_evidence.py {calibration,deletion} OUT RUN ...

`calibration` compares the runs' probabilities with their test answers. `deletion` retrains a run's
graph without the best paths of 50 correct answers, and without as many other triples.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import kgenb
from kgenb.data.queries import OpenQueries
from kgenb.plots.reliability import plot_reliability

QUERY_COUNT, ANSWER_COUNT, TOP = 2000, 50, 20
BINS = [0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 1]


def label_top_answers(run):
    """Return the top 20 of distinct test queries, without training and validation answers."""
    graph, count = run.graph, len(run.graph.entities)
    entity, relation, _ = graph.get_evaluation_queries("test")
    keys = np.unique(relation * count + entity)
    keys = np.sort(np.random.default_rng(0).permutation(keys)[:QUERY_COUNT])
    facts = graph.add_reverse_triples()
    known, held_out = (
        (queries.relation * count + queries.entity) * count + queries.target
        for queries in (facts.get_queries("train", "valid"), facts.get_queries("test"))
    )
    known_counts = np.diff(np.sort(known).searchsorted(np.c_[keys, keys + 1] * count)).ravel()
    tables = []
    for k in np.unique(sizes := 2 ** np.ceil(np.log2(known_counts + TOP)).astype(int)):
        selected = keys[sizes == k]
        queries = OpenQueries(selected % count, selected // count).labels(graph)
        answers = run.predict(queries=queries, k=k, include_known=True)
        query_keys = selected[(answers["rank"] == 1).cumsum() - 1]
        codes = query_keys * count + graph.entities.encode(answers["entity"])
        answers = answers.assign(query=query_keys, is_held_out=np.isin(codes, held_out))
        tables.append(answers[~np.isin(codes, known)].groupby("query").head(TOP))
    return pd.concat(tables)


def measure_calibration(runs, output_directory):
    """Save the reliability table and curve, and return each run's expected and actual counts."""
    tables = []
    for run in runs:
        answers = label_top_answers(run)
        groups = answers.groupby(pd.cut(answers.probability, BINS), observed=True)
        columns = {
            "n_answers": groups.size(),
            "predicted": groups.probability.mean(),
            "observed": groups.is_held_out.mean(),
        }
        tables.append(pd.DataFrame(columns).assign(data=run.data_name))
    table = pd.concat(tables, ignore_index=True)
    kgenb.save(table, output_directory / "reliability.csv")
    kgenb.save(plot_reliability(table), output_directory / "reliability.png")
    totals = table[["predicted", "observed"]].mul(table.n_answers, axis=0).groupby(table.data).sum()
    return totals.assign(ratio=totals.predicted / totals.observed)


def select_deletions(run):
    """Return test rows that rank first, their best paths' triples, and as many control triples."""
    graph, generator = run.graph, np.random.default_rng(0)
    row_of = {
        triple: row for row, triple in enumerate(graph.to_frame("train").itertuples(False, None))
    }
    test, rows, on_paths, controls = graph.to_frame("test"), [], [], []
    for row in generator.permutation(np.flatnonzero(run.ranking.ranks()[: len(test)] == 1)):
        paths = run.explain(**test.iloc[row].to_dict(), k=1).path
        path = [row_of[triple] for triple in paths[0]] if len(paths) else []
        is_adjacent = np.isin(graph.train[:, ::2], graph.test[row, ::2]).any(1)
        others = np.setdiff1d(np.flatnonzero(is_adjacent), path)
        if 0 < len(path) <= len(others) and len(rows) < ANSWER_COUNT:
            rows.append(row)
            on_paths += path
            controls += list(generator.choice(others, len(path), replace=False))
        if len(rows) == ANSWER_COUNT:
            break
    return rows, {"best path": on_paths, "other triples": controls}


def measure_deletion(runs, output_directory):
    """Return the MRR of the selected answers after each kind of deletion, with one member."""
    graph, weight = runs[0].graph, runs[0].config.reg_entity_weight
    options = dict(members=1, reg_entity_weight=weight, progress=False)
    original = kgenb.train(graph, out=output_directory / "original", **options)
    rows, deletions = select_deletions(original)
    results = {"nothing": (0, (1 / original.ranking.ranks()[rows]).mean())}
    for name, deleted in deletions.items():
        reduced = replace(graph, train=np.delete(graph.train, deleted, axis=0))
        run = kgenb.train(
            reduced, out=output_directory / name, max_epochs=original.epochs, **options
        )
        results[name] = len(deleted), (1 / run.ranking.ranks()[rows]).mean()
    return pd.DataFrame(results, ["deleted", "mrr"]).T


if __name__ == "__main__":
    measures = {"calibration": measure_calibration, "deletion": measure_deletion}
    parser = argparse.ArgumentParser()
    parser.add_argument("measure", choices=measures)
    parser.add_argument("out", type=Path)
    parser.add_argument("runs", nargs="+", type=kgenb.load_run)
    arguments = parser.parse_args()
    print(measures[arguments.measure](arguments.runs, arguments.out).round(3).to_string())
