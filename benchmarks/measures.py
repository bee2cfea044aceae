"""The stability measures, against the least work that they could take."""

import time
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from loky import ProcessPoolExecutor

import kgenb
from benchmarks.peak import get_peak_gigabytes

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def _time_call(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _generate_top_lists(rng, n_runs, n_queries):
    """Top-50 lists over 41,000 entities that overlap as trained runs' do."""
    pool = np.cumsum(rng.integers(1, 410, (n_queries, 100), dtype=np.int32), 1, dtype=np.int32)
    quality = rng.normal(size=pool.shape)
    orders = ((quality + 0.6 * rng.normal(size=pool.shape)).argsort() for _ in range(n_runs))
    return np.stack([np.take_along_axis(pool, order[:, :50], 1) for order in orders])


def benchmark_prediction_measures(load):
    """All prediction measures but kl, against one np.sort of the top-50 ids"""
    rng, rows = np.random.default_rng(0), {}
    for n_runs, n_queries, k in [
        (25, 40_000, 10),
        (25, 40_000, 50),
        (5, 3_656, 10),
        (100, 2_000, 5),
    ]:
        top, ranks = (
            _generate_top_lists(rng, n_runs, n_queries),
            rng.integers(1, 30, (n_runs, n_queries)),
        )
        work = partial(kgenb.prediction_stability, top, ranks, k), partial(np.sort, top)
        kgenb_seconds, sort = np.median([list(map(_time_call, work)) for _ in range(5)], 0)
        rows[f"{n_runs} runs, {n_queries:,} queries, k={k}"] = {
            "s": kgenb_seconds,
            "x sort": kgenb_seconds / sort,
        }
    return pd.DataFrame(rows).T


def _time_space(n_runs, n_entities, dimension):
    rng = np.random.default_rng(0)
    common = rng.standard_normal((n_entities, dimension), np.float32)
    tables = [(common + rng.standard_normal(common.shape, np.float32)) / 20 for _ in range(n_runs)]
    del common
    kgenb.space_stability([table[:, :2] for table in tables], sample=2)  # compiles
    kgenb_seconds = _time_call(partial(kgenb.space_stability, tables))
    peak, out = get_peak_gigabytes(), np.empty((1000, n_entities), np.float32)

    def multiply_tables():
        for table in tables:
            for block in np.split(table, n_entities // 1000):
                np.matmul(block, table.T, out=out)
        for first, second in combinations_with_replacement(tables, 2):
            first.T @ second

    return {
        "s": kgenb_seconds,
        "x products": kgenb_seconds / _time_call(multiply_tables),
        "GB": peak,
    }


def benchmark_space_measures(load):
    """All space measures, against each table's float32 Gram matrix and CKA's products"""
    rows = {}
    for size in [(5, 2_000, 128), (3, 15_000, 200), (5, 41_000, 512)]:
        with ProcessPoolExecutor(1, env=ONE_THREAD) as process:
            rows["{} tables of {:,} x {}".format(*size)] = process.submit(
                _time_space, *size
            ).result()
    return pd.DataFrame(rows).T
