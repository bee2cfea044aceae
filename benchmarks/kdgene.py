"""KDGene on DisGeNET beside plain PyTorch, and beside its bare matrix products."""

import tempfile

import pandas as pd
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import kgenb
from benchmarks.baselines import iter_calls, iter_softmax_products
from benchmarks.steps import iter_kgenb_steps, time_interleaved
from kgenb.backends.blas import multiply_matrices
from kgenb.config.resolution import resolve
from kgenb.runs.environment import configure_torch, select_device


def iter_plain_kdgene_steps(graph, settings):
    n, dim = len(graph.entities), settings.embedding_dim
    heads, tails = nn.Embedding(n, dim), nn.Embedding(n, dim)
    relations = nn.Embedding(2 * len(graph.relations), settings.relation_dim)
    for table in (heads, tails, relations):
        nn.init.normal_(table.weight, std=settings.init_scale)
    cell = nn.LSTMCell(settings.relation_dim, dim)
    model = nn.ModuleList([heads, tails, relations, cell]).to(device := select_device(settings))
    optimiser = torch.optim.Adagrad(model.parameters(), settings.lr)
    queries = torch.stack(list(map(torch.from_numpy, graph.get_queries("train")))).to(device)
    while True:
        entity, relation, target = queries[
            :, torch.randint(queries.shape[1], [2 * settings.batch_size], device=device)
        ]
        h, r = heads(entity), relations(relation)
        u, _ = cell(r, (h, torch.zeros_like(h)))
        penalty = sum(rows.abs().pow(3).sum() for rows in (h, r, tails(target))) / len(h)
        loss = cross_entropy(h * u @ tails.weight.T, target) + settings.reg_entity_weight * penalty
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield


def benchmark_kdgene(load):
    """KDGene at dimension 128 on DisGeNET, in milliseconds"""
    graph, settings = load("DisGeNET"), resolve(model="KDGene")
    dim, diseases = settings.embedding_dim, graph.entities.decode(graph.get_candidates(1))
    queried = {"queries": pd.DataFrame({"head": diseases}), "relation": "disease_gene", "k": 100}
    vectors, genes = torch.randn(len(diseases), dim), torch.randn(len(graph.task.candidates), dim)
    with configure_torch(settings), tempfile.TemporaryDirectory() as out:
        products = iter_softmax_products(2 * settings.batch_size, len(graph.entities), dim)
        step, plain, bare = time_interleaved(
            iter_kgenb_steps(graph, settings),
            iter_plain_kdgene_steps(graph, settings),
            products,
            rounds=3,
            seconds=1,
        )
        run = kgenb.train(graph, model="KDGene", max_epochs=0, out=out)
        top, scores = time_interleaved(
            iter_calls(lambda: run.predict(**queried)),
            iter_calls(
                lambda: [len(multiply_matrices(part, genes.T)) for part in vectors.split(512)]
            ),
            rounds=2,
        )
    rows = {
        "step, against plain PyTorch": (step, plain),
        "step, against three products": (step, bare),
        "top 100 for every disease, against the product": (top, scores),
    }
    table = pd.DataFrame(rows, ["kgenb", "baseline"]).T
    return table.assign(ratio=table.kgenb / table.baseline)
