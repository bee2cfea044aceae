"""Measure init_from after 1% more triples: python scripts/warm_start.py OUT [DATA] [MODEL]

The earlier run lacks 1% of the training triples. A fresh and a warm run then train on all of them.
"""

import sys
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd

import kgenb


def measure_warm_start(output_directory, data="codex-s", model=None):
    """Return the MRR and seconds of each run, and its top-10 overlap with the earlier one."""
    graph, runs, rows = kgenb.load(data), {}, {}
    is_earlier = np.random.default_rng(0).random(len(graph.train)) >= 0.01
    calls = {
        "earlier": replace(graph, train=graph.train[is_earlier]),
        "fresh": graph,
        "warm": graph,
    }
    for seed, (name, source) in enumerate(calls.items()):
        options = dict(
            model=model, seed=seed, init_from=runs["earlier"] if name == "warm" else None
        )
        start = perf_counter()
        runs[name] = run = kgenb.train(source, out=Path(output_directory, name), **options)
        rows[name] = {
            "seconds": perf_counter() - start,
            "epochs": run.epochs,
            "mrr": run.metrics["mrr"],
        }
        rankings = [runs["earlier"].ranking, run.ranking]
        top, ranks = np.stack([r.top for r in rankings]), np.stack([r.ranks() for r in rankings])
        rows[name]["overlap"] = kgenb.prediction_stability(top, ranks).overlap
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    print(measure_warm_start(*sys.argv[1:]).round(3).to_string())
