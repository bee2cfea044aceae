"""HyNT beside a plain version of itself."""

from itertools import cycle

import numpy as np
import pandas as pd
import torch

from benchmarks.plain_hynt import PlainHyNT, iter_plain_steps
from benchmarks.steps import iter_kgenb_steps, time_interleaved
from kgenb.config.resolution import resolve
from kgenb.data.facts import find_slots
from kgenb.runs.assembly import assemble
from kgenb.runs.environment import configure_torch

SIZES = {
    128: {},
    256: dict(context_layers=2, prediction_layers=2, num_heads=16, feed_forward_dim=1024),
}


def _iter_single_predictions(graph, settings):
    model, slots = PlainHyNT(graph, settings).eval(), find_slots(graph.facts["valid"], "entity")
    for index in cycle(np.random.default_rng(0).permutation(len(slots.fact))):
        slot = slots.take(np.array([index]))
        with torch.no_grad():
            scores = model(slot.mask_slots())[0][0]
            (scores > scores[slot.ids[0]]).sum().item()
        yield


def _iter_split_rankings(graph, settings):
    _, evaluator = assemble(graph, settings)
    while True:
        evaluator.rank_slots(find_slots(graph.facts["valid"], "entity"), "entity", "valid")
        yield


def benchmark_hynt(load):
    """HyNT: milliseconds per training step of 512 facts, and per ranked query"""
    rows = {}
    for data in ("HN-YG", "WD50K"):
        graph = load(data)
        query_count = len(find_slots(graph.facts["valid"], "entity").fact)
        for dim, layers in SIZES.items():
            settings = resolve(model="HyNT", embedding_dim=dim, **layers)
            with configure_torch(settings):
                step, plain_step = time_interleaved(
                    iter_kgenb_steps(graph, settings),
                    iter_plain_steps(graph, settings),
                    rounds=3,
                    seconds=2,
                )
                split, single = time_interleaved(
                    _iter_split_rankings(graph, settings),
                    _iter_single_predictions(graph, settings),
                    rounds=1,
                    seconds=2,
                )
            rows[data, dim] = {
                "step": step,
                "plain step": plain_step,
                "training ratio": plain_step / step,
                "query": split / query_count,
                "plain query": single,
                "evaluation ratio": single * query_count / split,
            }
    return pd.DataFrame(rows).T
