"""Training on a CUDA device, if there is one. Only kgenb is held to deterministic algorithms."""

import tempfile
from contextlib import ExitStack, closing
from functools import wraps
from statistics import median
from time import perf_counter

import pandas as pd
import torch

import kgenb
from benchmarks import plain_hynt
from benchmarks.baselines import iter_plain_steps
from benchmarks.kdgene import iter_plain_kdgene_steps
from benchmarks.steps import MAIN, NEURAL, OTHER_SIZES, make_settings, time_interleaved
from kgenb.config.resolution import resolve
from kgenb.runs.assembly import assemble
from kgenb.runs.environment import configure_torch, describe_machine

SHALLOW = [
    *MAIN,
    ("kinship", "TransE", 128, 10, 256),
    ("codex-s", "ComplEx", 128, 500, 256),
    ("codex-s", "RotatE", 128, 500, 256),
]
NEVER = 10**9  # validation is not part of a step


def require_gpu(benchmark):
    @wraps(benchmark)
    def run(load):
        if not torch.cuda.is_available():
            return pd.DataFrame()
        print(describe_machine(kgenb.Settings(use_gpu=True)))
        return pd.DataFrame.from_dict(benchmark(load), orient="index")

    return run


def time_steps(graph, settings, run_count=1, seconds=0.3, cuda_graphs=True):
    """Return the milliseconds per run and step, of `run_count` runs that take turns."""
    settings = settings.replace(
        use_gpu=True, cuda_graphs=cuda_graphs, max_epochs=NEVER, eval_every=NEVER
    )
    with configure_torch(settings), ExitStack() as stack:
        trainers = [assemble(graph, settings.replace(seed_neg=n))[0] for n in range(run_count)]
        turns = [stack.enter_context(closing(trainer.iter_steps())) for trainer in trainers]

        def run_until(is_done):
            while not is_done():
                for steps in turns:
                    next(steps)
            for trainer in trainers:
                trainer.synchronize()
            return perf_counter(), sum(t.epochs_done * t.n_batches for t in trainers)

        # Each shape of chunk is captured when it comes up for the second time.
        marks = [run_until(lambda: trainers[0].epochs_done >= (2 if cuda_graphs else 1e-9))]
        for _ in range(3):
            marks.append(run_until(lambda: perf_counter() > marks[-1][0] + seconds))
    return median(
        1000 * (b[0] - a[0]) / (b[1] - a[1]) for a, b in zip(marks, marks[1:], strict=False)
    )


def compare_steps(graph, settings, baselines):
    row = {
        "default, ms": time_steps(graph, settings, seconds=0.15, cuda_graphs=False),
        "cuda_graphs, ms": time_steps(graph, settings),
    }
    for name, steps in baselines.items():
        next(steps)
        (milliseconds,) = time_interleaved(steps, rounds=3, seconds=0.2)
        row |= {f"{name}, ms": milliseconds, f"× {name}": milliseconds / row["cuda_graphs, ms"]}
    return row


def compare_cases(load, cases):
    rows = {}
    for data, model, dim, negatives, batch_size in cases:
        graph, settings = load(data), make_settings(model, dim, negatives, batch_size)
        settings = settings.replace(use_gpu=True)
        baselines = {
            "plain": iter_plain_steps(graph, settings),
            "plain graph": iter_plain_steps(graph, settings, capture=True),
        }
        name = f"{data}, {model} {dim}, {negatives} negatives, batch {batch_size}"
        rows[name] = compare_steps(graph, settings, baselines)
    return rows


@require_gpu
def benchmark_gpu_steps(load):
    """One run's training step on a GPU, against plain PyTorch with and without a CUDA graph"""
    rows = compare_cases(load, SHALLOW + NEURAL)
    for data, model, steps in [
        ("HN-YG", "HyNT", plain_hynt.iter_plain_steps),
        ("DisGeNET", "KDGene", iter_plain_kdgene_steps),
    ]:
        graph, settings = load(data), resolve(model=model, use_gpu=True)
        baselines = {"plain": steps(graph, settings)}
        rows[f"{data}, {model} 128"] = compare_steps(graph, settings, baselines)
    return rows


@require_gpu
def benchmark_gpu_other_sizes(load):
    """The same at sizes that the kernels were not tuned on"""
    return compare_cases(load, OTHER_SIZES)


def time_call(call):
    started = perf_counter()
    return call(), perf_counter() - started


@require_gpu
def benchmark_gpu_study(load):
    """A study of DistMult 128 on CoDEx-S on one GPU: 21 runs of 100 epochs"""
    graph = load("codex-s")
    options = dict(
        model="DistMult", max_epochs=100, early_stop_patience=100, use_gpu=True, cuda_graphs=True
    )
    step = time_steps(graph, resolve(**options), run_count=21, seconds=1)
    with tempfile.TemporaryDirectory() as out:
        study, training = time_call(
            lambda: kgenb.study(graph, out=out, progress=False, workers=1, **options)
        )
        table, measuring = time_call(study.table)
        _, voting = time_call(study.voting)
    values = {
        "ms per run and step": step,
        "training and ranking, s": training,
        "table, s": measuring,
        "voting, s": voting,
        "test MRR": table.mrr["all"],
        "overlap": table.overlap["all"],
    }
    return {name: {"value": value} for name, value in values.items()}


@require_gpu
def benchmark_gpu_recipe(load):
    """The stable preset on a GPU: two runs that share no seed, one after the other"""
    rows = {}
    for data in ("codex-s", "WN18RR"):
        graph, runs, seconds = load(data), [], []
        with tempfile.TemporaryDirectory() as out:
            for seed in (1, 2):
                started = perf_counter()
                options = dict(
                    preset="stable", seed=seed, use_gpu=True, cuda_graphs=True, progress=False
                )
                runs.append(kgenb.train(graph, out=f"{out}/{seed}", **options))
                seconds.append(perf_counter() - started)
            measures = kgenb.Group(runs, spaces=False).table().value
        rows[data] = {"seconds a run": sum(seconds) / 2, **measures[["mrr", "overlap"]]}
    return rows
