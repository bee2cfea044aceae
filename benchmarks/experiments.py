"""Whole experiments: what workers gain, and what everything but training costs."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pytest

import kgenb
from kgenb.evaluation.evaluator import Evaluator
from kgenb.execution.job_arrays import JobArray
from kgenb.training.trainer import Trainer


def _time_call(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def benchmark_workers(load):
    """A CoDEx-S study of four 20-epoch DistMult runs, the workers' start included"""
    options = dict(model="DistMult", groups="all", n_runs=4, max_epochs=20, progress=False)
    graph, seconds = load("codex-s"), {}
    with tempfile.TemporaryDirectory() as out:
        kgenb.train(
            "nations", model="DistMult", max_epochs=1, out=Path(out, "warm"), progress=False
        )
        for n in (1, 2):
            seconds[n] = _time_call(kgenb.study, graph, out=Path(out, str(n)), workers=n, **options)
    return pd.DataFrame(
        {"s": seconds, "x one worker": {n: seconds[1] / s for n, s in seconds.items()}}
    )


def benchmark_overhead(load):
    """A 25-run Kinship study on one worker, with its table, against its steps and evaluations"""
    options = dict(model="DistMult", groups=["init", "order", "negatives", "dropout"], n_runs=7)
    options |= dict(num_neg=10, max_epochs=50, workers=1, progress=False)
    useful = []

    def wrap_with_timer(method):
        def call_with_timer(*arguments, **keywords):
            start = time.perf_counter()
            result = method(*arguments, **keywords)
            useful.append(time.perf_counter() - start)
            return result

        return call_with_timer

    with tempfile.TemporaryDirectory() as out, pytest.MonkeyPatch.context() as patch:
        kgenb.study(
            "nations", out=Path(out, "warm"), **options | dict(n_runs=2, max_epochs=1)
        ).table()
        patch.setattr(Trainer, "run_chunk", wrap_with_timer(Trainer.run_chunk))
        patch.setattr(Evaluator, "rank", wrap_with_timer(Evaluator.rank))
        whole = _time_call(
            lambda: kgenb.study("kinship", out=Path(out, "study"), **options).table()
        )
    start = _time_call(
        subprocess.run,
        [
            sys.executable,
            "-c",
            "import kgenb.execution.train, kgenb.experiments.study, kgenb.plots.groups",
        ],
    )
    rows = {"from Python": whole, "with a command's imports": whole + start}
    return pd.DataFrame(
        {name: {"s": s, "% not training": 100 * (1 - sum(useful) / s)} for name, s in rows.items()}
    ).T


def benchmark_planning(load):
    """Seconds to plan many runs, write their jobs (to no scheduler) and show their status"""

    class Unsent(kgenb.Slurm):
        def submit(self, batch: JobArray, threads, gpus):
            pass

        def _get_max_array_size(self):
            return 1000

    graph, executor, rows = load("kinship"), Unsent(wait=False), {}
    for n in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as out, pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", "")  # so that status asks no scheduler
            study, sweep = Path(out, "study"), Path(out, "sweep")
            rows[f"{n:,} runs"] = {
                "study": _time_call(
                    kgenb.study, graph, groups="all", n_runs=n, out=study, executor=executor
                ),
                "its status": _time_call(kgenb.status, study),
                "sweep": _time_call(
                    kgenb.sweep, graph, grid={"seed": range(n)}, out=sweep, executor=executor
                ),
                "its status ": _time_call(kgenb.status, sweep),
            }
    return pd.DataFrame(rows).T
