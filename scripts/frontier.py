"""Measure the rows of docs/recipe.md: python scripts/frontier.py OUT [--data DIRECTORY] [NAME ...]

Rows are added to OUT/frontier.csv as they finish, and a repeated call trains only what is missing.
"""

import argparse
from pathlib import Path
from time import perf_counter

import pandas as pd

import kgenb
from kgenb.experiments.controls import measure_controls

LARGER_GRAPHS, PLAIN = ("codex-s", "WN18RR", "FB15k-237", "DisGeNET"), {"path_reranking": False}
# Name: data set, recipe, settings, and the number of runs that each omit 1% of the triples.
CASES = {
    **{n: (n, "default", {}, 0) for n in LARGER_GRAPHS},
    **{f"{n}-plain": (n, "without paths", PLAIN, 0) for n in (*LARGER_GRAPHS, "Hetionet")},
    **{f"{n}-plain": (n, "without paths", PLAIN, 2) for n in ("nations", "umls", "kinship")},
    "codex-s-1": ("codex-s", "1 member, without paths", PLAIN | {"members": 1}, 2),
}
SEEDS = 101, 202  # not those on which the recipe was chosen


def load_graph(name, data_directory):
    """Return the data set `name`, from `data_directory` if it is there."""
    path = data_directory and data_directory / name
    if path and (path / "edges.sif").exists():
        return kgenb.load(path / "edges.sif", columns=["source", "metaedge", "target"])
    return kgenb.load(path if path and (path / "train.txt").exists() else name)


def time_first_run(graph, output_directory, settings):
    """Return the first run, and the seconds of the `train` call that trained it."""
    start, seconds_file = perf_counter(), output_directory / "seconds.txt"
    run = kgenb.train(graph, out=output_directory / "runs/reference", seed=SEEDS[0], **settings)
    if not seconds_file.exists():
        seconds_file.write_text(str(perf_counter() - start), encoding="utf-8")
    return run, float(seconds_file.read_text(encoding="utf-8"))


def measure_recipe(graph, output_directory, settings, omission_count, is_single):
    """Time one run and, unless `is_single`, compare it with one that shares no seed."""
    first, seconds = time_first_run(graph, output_directory, settings)
    runs, weight = [first], first.config.reg_entity_weight
    if not is_single:  # the search does not depend on the seeds
        options = settings | {"reg_entity_weight": weight, "seed": SEEDS[1]}
        runs.append(kgenb.train(graph, out=output_directory / "runs/other", **options))
    row = {"n_runs": len(runs), "members": first.config.members, "n3_weight": weight}
    row |= {
        "seconds": seconds,
        "gigabytes": sum(f.stat().st_size for f in first.path.iterdir()) / 1e9,
    }
    if graph.task:
        row["hr@10"] = sum(run.metrics["hr@10"] for run in runs) / len(runs)
    if is_single:
        return row | {"mrr": first.metrics["mrr"]}
    return row | measure_controls(runs, output_directory, n_omitting=omission_count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--data", type=Path, help="data sets to use in place of downloads")
    parser.add_argument("--single", action="store_true", help="train only the timed run")
    arguments = parser.parse_intermixed_args()
    table_path = arguments.out / "frontier.csv"
    stored = pd.read_csv(table_path).to_dict("records") if table_path.exists() else []
    rows = {(row["data"], row["recipe"]): row for row in stored}
    for name in arguments.names or CASES:
        data, recipe, settings, omission_count = CASES[name]
        graph, directory = load_graph(data, arguments.data), arguments.out / name
        measures = measure_recipe(graph, directory, settings, omission_count, arguments.single)
        rows[data, recipe] = {"data": data, "recipe": recipe, **measures, "k": 10}
        kgenb.save(pd.DataFrame(rows.values()), table_path)
    print(pd.DataFrame(rows.values()).round(3).to_string())
