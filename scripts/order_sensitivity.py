"""Measure what sets ComplEx's order overlap on Kinship: python scripts/order_sensitivity.py OUT

Each variant is the order group of the best preset, with one part of the protocol changed.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import kgenb


def iter_variant_rows(output_directory):
    """Yield the MRR, top-10 overlap and selected epochs of each variant."""
    graph = kgenb.load("kinship")
    # The original study shuffles two copies of each query, and draws negatives for each copy.
    doubled = replace(graph, train=np.tile(graph.train, (2, 1)))
    preset = dict(preset="best")
    original = dict(
        embedding_dim=512, lr=0.01, max_epochs=500, eval_every=5, early_stop_patience=50
    )
    variants = {
        "preset": (graph, preset),
        "fixed negatives": (graph, preset | dict(fixed_negatives=True)),
        "doubled epoch and fixed negatives": (doubled, original | dict(fixed_negatives=True)),
        "70 epochs each": (graph, preset | dict(max_epochs=70, eval_every=70)),
        "50 epochs each": (graph, preset | dict(max_epochs=50, eval_every=50)),
    }
    for name, (source, options) in variants.items():
        study = kgenb.study(
            source,
            model="ComplEx",
            groups="order",
            out=Path(output_directory, name.replace(" ", "-")),
            progress=False,
            **options,
        )
        copy_count = len(source.train) // len(graph.train)
        epochs = [copy_count * run.best_epoch for run in study.runs["order"]]
        measures = study.table().loc["order", ["mrr", "overlap"]]
        yield {"variant": name, **measures, "selected_epochs": " ".join(map(str, epochs))}


if __name__ == "__main__":
    rows = []
    for row in iter_variant_rows(sys.argv[1]):
        rows.append(row)
        pd.DataFrame(rows).to_csv(Path(sys.argv[1], "order_sensitivity.csv"), index=False)
        print(row, flush=True)
