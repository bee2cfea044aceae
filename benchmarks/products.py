"""Work that is mostly matrix products, beside those products alone."""

import pandas as pd
import torch

from benchmarks.baselines import iter_calls, iter_softmax_products
from benchmarks.steps import iter_kgenb_steps, time_interleaved
from kgenb.backends.blas import multiply_matrices
from kgenb.config.resolution import resolve
from kgenb.runs.assembly import assemble
from kgenb.runs.environment import configure_torch


def _iter_bare_products(query_count, entity_count, dim):
    queries, table = torch.randn(query_count, dim), torch.randn(entity_count, dim)
    scores = torch.empty(512, entity_count)
    while True:
        for chunk in queries.split(512):
            multiply_matrices(chunk, table.T, out=scores[: len(chunk)])
        yield


def _iter_evaluations(graph, settings):
    _, evaluator = assemble(graph, settings)
    return iter_calls(lambda: evaluator.rank("valid"))


def benchmark_products(load):
    """A step of all-entity softmax, and filtered ranking of the validation split, in ms"""
    rows = {}
    for data, dim in [("codex-s", 128), ("codex-s", 512), ("WN18RR", 128)]:
        graph = load(data)
        entity_count, settings = (
            len(graph.entities),
            resolve(model="DistMult", embedding_dim=dim, objective="all_entities"),
        )
        with configure_torch(settings):
            rows[data, dim, "softmax"] = time_interleaved(
                iter_kgenb_steps(graph, settings),
                iter_softmax_products(512, entity_count, dim),
                rounds=3,
            )
            for model in ("DistMult", "TransE"):
                rankings, products = (
                    _iter_evaluations(graph, settings.replace(model=model)),
                    _iter_bare_products(2 * len(graph.valid), entity_count, dim),
                )
                rows[data, dim, f"ranking, {model}"] = time_interleaved(
                    rankings, products, rounds=2
                )
    table = pd.DataFrame(rows, ["kgenb", "products"]).T
    return table.assign(ratio=table.kgenb / table.products)
