"""A generated graph ten times FB15k-237: loading, memory and time per triple. Linux only."""

import tempfile
import time
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from loky import ProcessPoolExecutor

import kgenb
from benchmarks.memory import init_with_short_epochs
from benchmarks.peak import get_peak_gigabytes
from kgenb.config.resolution import resolve
from kgenb.runs.assembly import assemble
from kgenb.runs.environment import configure_torch
from kgenb.training.trainer import Trainer


def _write_graph(path, n_triples=3_000_000, n_entities=150_000, n_relations=237):
    rng = np.random.default_rng(0)

    def draw_labels(prefix, n, power):
        weights = 1 / np.arange(1, n + 1) ** power
        labels = np.array([f"{prefix}{number:06}" for number in rng.permutation(n)], object)
        return labels[rng.choice(n, n_triples, p=weights / weights.sum())]

    columns = {
        "head": ("gene", n_entities, 0.6),
        "relation": ("link", n_relations, 1),
        "tail": ("gene", n_entities, 0.8),
    }
    pd.DataFrame(
        {name: draw_labels(*distribution) for name, distribution in columns.items()}
    ).to_csv(path, index=False)


def _time_call(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def _time_step(graph):
    settings = resolve(model="ComplEx")
    with configure_torch(settings):
        steps = assemble(graph, settings)[0].iter_steps()
        list(islice(steps, 3))
        return _time_call(list, islice(steps, 20))[1] / 20


def _measure_run_memory(path, n_test):
    with tempfile.TemporaryDirectory() as out, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "__init__", init_with_short_epochs)
        graph = kgenb.load(path, split=(1 - (n_test + 500) / 3e6, 500 / 3e6, n_test / 3e6))
        kgenb.train(graph, model="ComplEx", out=out, max_epochs=1, progress=False)
    return get_peak_gigabytes()


def benchmark_large_graph(load):
    """3 million triples among 150,000 entities with skewed degrees, with ComplEx's defaults"""
    with tempfile.TemporaryDirectory() as scratch:
        _write_graph(path := Path(scratch, "graph.csv"))
        graph, load_seconds = _time_call(kgenb.load, path)
        rows = {
            "loading and splitting, s": load_seconds,
            "x pandas.read_csv": load_seconds / _time_call(pd.read_csv, path)[1],
        }
        step = _time_step(graph)
        rows |= {
            "step, ms": 1e3 * step,
            "x FB15k-237's": step / _time_step(load("FB15k-237")),
        }
        for n_test in (500, 5_000):
            with ProcessPoolExecutor(1) as process:
                rows[f"GB with {n_test:,} test triples"] = process.submit(
                    _measure_run_memory, path, n_test
                ).result()
    return pd.Series(rows).to_frame("")


def benchmark_loading(load):
    """Loading and splitting Hetionet with its nodes, against pandas.read_csv of the edges"""
    with tempfile.TemporaryDirectory() as scratch:
        graph, edges, nodes = (
            load("Hetionet"),
            Path(scratch, "edges.tsv"),
            Path(scratch, "nodes.csv"),
        )
        graph.to_frame().iloc[:, :3].to_csv(edges, sep="\t", index=False)
        pd.DataFrame(graph.entities.nodes.values(), graph.entities.labels).to_csv(
            nodes, index_label="id"
        )
        calls = partial(kgenb.load, edges, nodes=nodes), partial(pd.read_csv, edges, sep="\t")
        seconds = np.median([[_time_call(call)[1] for call in calls] for _ in range(3)], 0)
    return pd.Series({"s": seconds[0], "x pandas.read_csv": seconds[0] / seconds[1]}).to_frame("")
