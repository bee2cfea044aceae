"""Whole training steps through the real trainer, on one thread, beside the baselines."""

from statistics import median
from time import perf_counter

import pandas as pd
import torch

from benchmarks.baselines import iter_plain_steps, iter_pykeen_steps
from kgenb.config.resolution import resolve
from kgenb.runs.assembly import assemble
from kgenb.runs.environment import configure_torch

# data, model, dimension, negatives, batch size
MAIN = [
    ("kinship", "DistMult", 128, 10, 256),
    ("codex-s", "DistMult", 128, 500, 256),
    ("codex-s", "TransE", 512, 500, 256),
    ("WN18RR", "DistMult", 512, 500, 256),
]
NEURAL = [
    ("codex-s", "ConvE", 512, 500, 256),
    ("codex-s", "Transformer", 256, 500, 256),
    ("codex-s", "RGCN", 256, 500, 256),
]
OTHER_SIZES = [
    ("nations", "DistMult", 50, 5, 32),
    ("umls", "TransE", 200, 64, 128),
    ("kinship", "DistMult", 256, 500, 256),
    ("codex-s", "DistMult", 100, 50, 1024),
    ("codex-s", "DistMult", 300, 1000, 100),
    ("codex-s", "TransE", 1000, 200, 512),
    ("codex-s", "DistMult", 64, 2000, 256),
    ("FB15k-237", "TransE", 200, 256, 512),
    ("WN18RR", "DistMult", 100, 100, 2048),
    ("kinship", "ConvE", 128, 50, 128),
    ("kinship", "Transformer", 64, 50, 512),
    ("umls", "RGCN", 100, 50, 128),
]


def make_settings(model, dim, negatives, batch_size):
    return resolve(model=model, embedding_dim=dim, num_neg=negatives, batch_size=batch_size)


def iter_kgenb_steps(graph, settings):
    never = 10**9  # validation is not part of a step
    return assemble(graph, settings.replace(max_epochs=never, eval_every=never))[0].iter_steps()


def time_interleaved(*step_iterators, rounds=5, seconds=0.5):
    """Each one's milliseconds per step: the median of its means over rounds taken in turn."""
    means = [[] for _ in step_iterators]
    for steps in step_iterators:
        next(steps)
    for _ in range(rounds):
        for steps, record in zip(step_iterators, means, strict=True):
            started, n_steps = perf_counter(), 0
            while perf_counter() - started < seconds:
                next(steps)
                n_steps += 1
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            record.append(1000 * (perf_counter() - started) / n_steps)
    for steps in step_iterators:
        steps.close()
    return [median(record) for record in means]


def compare(load, cases, baselines, seconds=0.5):
    rows = {}
    for data, model, dim, negatives, batch_size in cases:
        graph, settings = load(data), make_settings(model, dim, negatives, batch_size)
        with configure_torch(settings):
            step_iterators = [
                steps(graph, settings) for steps in (iter_kgenb_steps, *baselines.values())
            ]
            kgenb_time, *others = time_interleaved(*step_iterators, seconds=seconds)
        row = {"kgenb, ms": kgenb_time}
        for name, baseline_time in zip(baselines, others, strict=True):
            row |= {f"{name}, ms": baseline_time, f"× {name}": baseline_time / kgenb_time}
        rows[f"{data}, {model} {dim}, {negatives} negatives, batch {batch_size}"] = row
    return pd.DataFrame.from_dict(rows, orient="index")


def benchmark_main_cases(load):
    """Training steps against plain PyTorch and PyKEEN"""
    return compare(load, MAIN, {"plain": iter_plain_steps, "PyKEEN": iter_pykeen_steps}, seconds=1)


def benchmark_relation_models(load):
    """TuckER, RESCAL and PairRE against PyKEEN, at sizes that it can hold in memory"""
    cases = [("codex-s", model, 64, 50, 256) for model in ("TuckER", "RESCAL", "PairRE")]
    return compare(load, cases, {"PyKEEN": iter_pykeen_steps})


def benchmark_neural(load):
    """Neural models against stock layers"""
    return compare(load, NEURAL, {"plain": iter_plain_steps}, seconds=2)


def benchmark_other_sizes(load):
    """Training steps at sizes that the kernels were not tuned on"""
    return compare(load, OTHER_SIZES, {"plain": iter_plain_steps})


def benchmark_models(load):
    """The shallow models on CoDEx-S, dimension 512, 500 negatives"""
    graph, names = load("codex-s"), ["TransE", "DistMult", "ComplEx", "RotatE"]
    with configure_torch(resolve()):
        times = time_interleaved(
            *(iter_kgenb_steps(graph, make_settings(name, 512, 500, 256)) for name in names)
        )
    table = pd.DataFrame({"kgenb, ms": times}, index=names)
    return table.assign(**{"cost over TransE": table["kgenb, ms"] / times[0]})
