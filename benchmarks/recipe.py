"""The default recipe: time to accuracy, workers, and a million entities. Linux only."""

import os
import tempfile
from importlib.util import find_spec
from itertools import islice
from time import perf_counter, process_time

import numpy as np
import pandas as pd
import pytest
import torch
from loky import ProcessPoolExecutor

import kgenb
from benchmarks.baselines import iter_pykeen_steps
from benchmarks.memory import init_with_short_epochs
from benchmarks.peak import get_peak_gigabytes
from kgenb.config.resolution import resolve
from kgenb.data.known_answers import KnownAnswerIndex
from kgenb.data.vocabulary import Vocabulary
from kgenb.evaluation.ranking import rank
from kgenb.models.scoring import Engine
from kgenb.runs.assembly import assemble
from kgenb.runs.environment import configure_torch
from kgenb.training.trainer import Trainer


def _compute_standard_mrr(make_scorer, graph):
    """Return the validation MRR with every split in the filter, as papers report it."""
    known = KnownAnswerIndex(graph.get_known_triples("test"), len(graph.entities))
    ranking = rank(make_scorer(known.candidates), graph.get_queries("valid"), known, chunk_size=64)
    return ranking.compute_metrics()["mrr"]


def _rank_pykeen(model, graph):
    """Return the validation MRR of a PyKEEN model."""
    relation_count = len(graph.relations)

    @torch.no_grad()
    def score(entity, relation):
        # PyKEEN numbers relation r as 2r, and its inverse as 2r + 1.
        interleaved = 2 * (relation % relation_count) + relation // relation_count
        queries = torch.tensor(np.stack([entity, interleaved], 1))
        return model.eval().score_t(queries).contiguous()

    return _compute_standard_mrr(lambda candidates: score, graph)


def benchmark_time_to_accuracy(load):
    """Validation MRR on WN18RR of one member, and of PyKEEN's ComplEx with more CPU time"""
    graph, rows = load("WN18RR"), {}
    for epochs in (6, 10):
        settings = resolve(graph.size, members=1, reg_entity_weight=0.1, max_epochs=epochs)
        with configure_torch(settings):
            start = process_time()
            trainer, _ = assemble(graph, settings)
            trainer.validate = lambda: 0
            list(trainer.iter_steps())
            seconds = process_time() - start
            mrr = _compute_standard_mrr(Engine(trainer.model, settings).make_scorer, graph)
        rows[f"kgenb, {epochs} epochs"] = {"CPU seconds": seconds, "MRR": mrr}
    if find_spec("pykeen"):
        budget = seconds * float(os.environ.get("KGENB_PEER_TIME_FACTOR", 100))
        settings, start = resolve(model="ComplEx", num_neg=32), process_time()
        with configure_torch(settings):
            for model in iter_pykeen_steps(graph, settings):
                if (seconds := process_time() - start) > budget:
                    rows["PyKEEN"] = {"CPU seconds": seconds, "MRR": _rank_pykeen(model, graph)}
                    break
    return pd.DataFrame(rows).T


def benchmark_member_workers(load):
    """Seconds of the default recipe on CoDEx-S, with one worker and with two"""
    graph, seconds = load("codex-s"), {}
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as out:
            start = perf_counter()
            kgenb.train(graph, out=out, workers=workers, progress=False)
            seconds[f"workers={workers}"] = perf_counter() - start
    return pd.Series(seconds | {"ratio": seconds["workers=1"] / seconds["workers=2"]}).to_frame("")


def generate_graph(entity_count):
    """Return a graph with skewed degrees, 100 relations and ten triples for each entity."""
    generator, count = np.random.default_rng(0), 10 * entity_count
    head, tail = (
        generator.permutation(entity_count)[
            (entity_count * generator.random(count) ** 2).astype(int)
        ]
        for _ in range(2)
    )
    triples = np.stack([head, generator.integers(100, size=count), tail], 1)
    entities = Vocabulary("entity", [f"e{index:07}" for index in range(entity_count)])
    relations = Vocabulary("relation", [f"r{index:02}" for index in range(100)])
    return kgenb.Graph(
        "generated", entities, relations, triples[200:], triples[:100], triples[100:200]
    )


def _time_steps(entity_count):
    graph, row = generate_graph(entity_count), {}
    for name, options in {
        "default recipe": dict(members=1, reg_entity_weight=0.05),
        "DistMult, 500 negatives": dict(model="DistMult"),
        "DistMult, 10 negatives": dict(model="DistMult", num_neg=10),
    }.items():
        with configure_torch(settings := resolve(graph.size, **options)):
            steps = assemble(graph, settings)[0].iter_steps()
            list(islice(steps, 10))
            start = perf_counter()
            list(islice(steps, 50))
            row[f"{name}: ms a step"] = 20 * (perf_counter() - start)
        steps.close()
    return row


def _measure_member_memory(entity_count):
    options = dict(members=1, reg_entity_weight=0.05, max_epochs=1, progress=False)
    with tempfile.TemporaryDirectory() as out:
        graph = generate_graph(entity_count)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Trainer, "__init__", init_with_short_epochs)
            run = kgenb.train(graph, out=out, **options)
        run.predict(head=graph.entities.labels[graph.train[0, 0]], relation="r00")
    return {"one member, trained and queried: GB": get_peak_gigabytes()}


def benchmark_million_entities(load):
    """Step time, and peak memory over a few steps, on generated graphs"""
    columns = {}
    for entity_count in (10**5, 10**6):
        for measure in (_time_steps, _measure_member_memory):
            with ProcessPoolExecutor(1) as process:
                values = process.submit(measure, entity_count).result()
            columns.setdefault(f"{entity_count:,} entities", {}).update(values)
    return pd.DataFrame(columns)
