"""Peak memory of whole runs, each in a process of its own. Linux only."""

import tempfile

import numpy as np
import pandas as pd
import pytest
from loky import ProcessPoolExecutor

import kgenb
from benchmarks.peak import get_peak_gigabytes
from kgenb.data.vocabulary import Vocabulary
from kgenb.runs.checkpoints import Checkpoints
from kgenb.training.trainer import Trainer

CASES = [
    ("WN18RR", dict(model="DistMult", embedding_dim=512)),
    ("WN18RR", dict(model="DistMult", embedding_dim=512, objective="all_entities")),
    ("codex-s", dict(model="RotatE", embedding_dim=512, use_kernels=False)),
    ("FB15k-237", dict(model="RGCN", embedding_dim=512)),
    ("WD50K", dict(preset="WD50K-link")),
    ("50,485 entities", dict(preset="KDGene-paper", batch_size=1024)),
]


def init_with_short_epochs(
    self, model, objective, validate, settings, capture, init=Trainer.__init__
):
    objective.n_examples = 5 * settings.batch_size
    init(self, model, objective, validate, settings, capture)


def _train_and_evaluate(graph, settings):
    with tempfile.TemporaryDirectory() as out, pytest.MonkeyPatch.context() as patch:
        # An epoch of five steps has the same peak as a whole one.
        patch.setattr(Trainer, "__init__", init_with_short_epochs)
        patch.setattr(Checkpoints, "due", True)
        kgenb.train(graph, out=out, max_epochs=1, progress=False, **settings)
    return get_peak_gigabytes()


def _generate_kdgene_graph():
    """A random graph with as many entities as the KDGene paper's tables."""
    entities = Vocabulary("entity", map(str, range(50_485)))
    triples = np.random.default_rng(0).integers([len(entities), 7, len(entities)], size=(8000, 3))
    return kgenb.Graph(
        "random", entities, Vocabulary("relation", "abcdefg"), *np.split(triples, [7800, 7900])
    )


def benchmark_memory(load):
    """Peak resident memory over five steps, checkpoints, and evaluation of both splits"""
    peaks = {}
    for data, settings in CASES:
        with ProcessPoolExecutor(1) as process:
            graph = _generate_kdgene_graph() if data == "50,485 entities" else load(data)
            peak = process.submit(_train_and_evaluate, graph, settings).result()
        peaks[", ".join([data, *(f"{name}={value}" for name, value in settings.items())])] = peak
    return pd.DataFrame({"GB": peaks})
