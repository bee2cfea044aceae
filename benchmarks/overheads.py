"""What a user waits for besides the steps: imports, validation and checkpoints; and threads."""

import subprocess
import sys
import tempfile
from itertools import product
from statistics import median
from time import perf_counter

import pandas as pd

import kgenb
from benchmarks.baselines import iter_calls
from benchmarks.steps import time_interleaved
from kgenb.config.resolution import resolve
from kgenb.runs.assembly import assemble
from kgenb.runs.environment import configure_torch
from kgenb.runs.storage import compute_fingerprint


def benchmark_start_up(load):
    """Milliseconds of a fresh process"""
    commands = {
        "import torch": ["-c", "import torch"],
        "import kgenb": ["-c", "import kgenb"],
        "kgenb --help": ["-m", "kgenb", "--help"],
    }
    calls = (
        iter_calls(
            lambda c=c: subprocess.run([sys.executable, *c], capture_output=True, check=True)
        )
        for c in commands.values()
    )
    table = pd.DataFrame({"ms": time_interleaved(*calls, rounds=3)}, list(commands))
    return table.assign(of_torch=table.ms / table.ms["import torch"])


def benchmark_outside_steps(load):
    """The share of a CoDEx-S run that is not training steps"""
    graph, rows = load("codex-s"), {}
    recipes = {f"{m}, 10 epochs": dict(model=m, max_epochs=10) for m in ("ComplEx", "TransE")}
    with tempfile.TemporaryDirectory() as out:
        kgenb.train("nations", model="ComplEx", max_epochs=1, out=f"{out}/warm", progress=False)
        for number, (name, settings) in enumerate(recipes.items()):
            started = perf_counter()
            run = kgenb.train(graph, out=f"{out}/{number}", progress=False, **settings)
            seconds = perf_counter() - started
            rows[name] = [seconds, 100 * (1 - run.history.seconds.sum() / seconds)]
    return pd.DataFrame.from_dict(rows, "index", columns=["seconds", "percent"])


def _time_alternately(graph, pair, rounds=5, n_steps=6):
    """The median milliseconds per step under each of two settings, and whether their bits agree."""
    trainers, laps = [assemble(graph, settings)[0] for settings in pair], ([], [])
    steps = [trainer.iter_steps() for trainer in trainers]
    for _ in range(rounds):
        for settings, own_steps, own_laps in zip(pair, steps, laps, strict=True):
            with configure_torch(settings):
                for _ in range(n_steps):
                    started = perf_counter()
                    next(own_steps)
                    own_laps.append(1000 * (perf_counter() - started))
    digests = {
        compute_fingerprint({name: t.numpy() for name, t in trainer.model.state_dict().items()})
        for trainer in trainers
    }
    return *map(median, laps), len(digests) == 1


def benchmark_threads(load):
    """Milliseconds per step on WN18RR, on one thread and on two"""
    rows = {}
    for dim, model in product((256, 512), ("TransE", "DistMult", "ComplEx", "RotatE")):
        pair = [resolve(model=model, embedding_dim=dim, threads=count) for count in (1, 2)]
        one, two, same = _time_alternately(load("WN18RR"), pair)
        rows[f"{model} {dim}"] = [one, two, one / two, same]
    return pd.DataFrame.from_dict(rows, "index", columns=["one", "two", "ratio", "same bits"])
