"""The same training step as ours, in plain PyTorch and in PyKEEN."""

import logging
from concurrent.futures import CancelledError, ThreadPoolExecutor
from queue import SimpleQueue

import torch
import torch.nn.functional as F
from torch import nn

from kgenb.backends.blas import multiply_matrices
from kgenb.runs.environment import select_device


class PlainDistMult(nn.Module):
    """Stock operations only. Each subclass changes just what its model changes."""

    def __init__(self, graph, dim):
        super().__init__()
        self.entities = nn.Embedding(len(graph.entities), dim)
        self.relations = nn.Embedding(2 * len(graph.relations), dim)
        for table in (self.entities, self.relations):
            nn.init.xavier_normal_(table.weight)

    def table(self):
        return self.entities.weight

    def forward(self, entity, relation):
        table = self.table()
        rows = F.embedding(entity, table), self.relations(relation), table
        return self.score(*(F.dropout(values, 0.2) for values in rows))

    def score(self, h, r, table):
        return (h * r) @ table.T

    def score_columns(self, entity, relation, columns):
        return self(entity, relation).gather(1, columns)


class PlainTransE(PlainDistMult):
    def score(self, h, r, table):
        return -torch.cdist(h + r, table)


def _multiply_complex(left, right):
    (a, b), (c, d) = left.chunk(2, dim=1), right.chunk(2, dim=1)
    return torch.cat([a * c - b * d, a * d + b * c], dim=1)


class PlainComplEx(PlainDistMult):
    def score(self, h, r, table):
        return _multiply_complex(h, r) @ table.T


class PlainRotatE(PlainDistMult):
    """With the sum of moduli, which no product gives: it gathers the candidates' rows."""

    def score(self, h, r, table):
        angles = r[:, : r.shape[1] // 2]
        return _multiply_complex(h, torch.cat([angles.cos(), angles.sin()], dim=1)), table

    def score_columns(self, entity, relation, columns):
        queries, table = self(entity, relation)
        gaps = queries[:, None] - F.embedding(columns, table)
        return -gaps.unflatten(2, (2, -1)).norm(dim=2).sum(2)


class PlainConvE(PlainDistMult):
    def __init__(self, graph, dim):
        super().__init__(graph, dim)
        self.bias = nn.Parameter(torch.zeros(len(graph.entities)))
        self.layers = nn.Sequential(
            *(nn.BatchNorm2d(1), nn.Dropout(0.2), nn.Conv2d(1, 32, 3, padding=1)),
            *(nn.BatchNorm2d(32), nn.ReLU(), nn.Dropout2d(0.2), nn.Flatten()),
            *(nn.Linear(64 * dim, dim), nn.Dropout(0.3), nn.BatchNorm1d(dim), nn.ReLU()),
        )

    def forward(self, entity, relation):
        image = torch.cat([self.entities(entity), self.relations(relation)], dim=1)
        queries = self.layers(image.view(len(entity), 1, 32, -1))
        return F.linear(queries, F.dropout(self.table(), 0.2), self.bias)


class PlainTransformer(PlainDistMult):
    def __init__(self, graph, dim):
        super().__init__(graph, dim)
        self.markers = nn.Parameter(0.02 * torch.randn(3, dim))
        layer = nn.TransformerEncoderLayer(dim, 8, 1280, dropout=0.1)
        self.encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)

    def score(self, h, r, table):
        tokens = torch.stack([torch.zeros_like(h), h, r]) + self.markers[:, None]
        return self.encoder(tokens)[0] @ table.T


class PlainGraphLayer(nn.Module):
    """A message along each edge, summed into its target once for each of two bases."""

    def __init__(self, dim, n_kinds):
        super().__init__()
        self.own, self.coefficients = nn.Linear(dim, dim), nn.Embedding(n_kinds, 2)
        self.bases = nn.ModuleList(nn.Linear(dim, dim, bias=False) for _ in range(2))

    def forward(self, vectors, source, kind, target, share):
        out, messages = self.own(vectors), F.embedding(source, vectors)
        for basis, weights in zip(self.bases, self.coefficients(kind).T * share, strict=True):
            sums = torch.zeros_like(vectors).index_add(0, target, messages * weights[:, None])
            out = out + basis(sums)
        return out


class PlainRGCN(PlainDistMult):
    def __init__(self, graph, dim):
        super().__init__(graph, dim)
        n_kinds = 2 * len(graph.relations)
        source, kind, target = map(torch.from_numpy, graph.get_queries("train"))
        group = target * n_kinds + kind
        self.edges = nn.Buffer(torch.stack([source, kind, target]))
        self.share = nn.Buffer(1 / group.bincount()[group])
        self.first, self.second = (PlainGraphLayer(dim, n_kinds) for _ in range(2))

    def table(self):
        hidden = self.first(self.entities.weight, *self.edges, self.share).relu()
        return self.second(F.dropout(hidden, 0.2), *self.edges, self.share)


PLAIN_MODELS = {
    model.__name__.removeprefix("Plain"): model
    for model in (PlainDistMult, *PlainDistMult.__subclasses__())
}


def _capture(take_step, batch):
    """Return a function that replays `take_step` as a CUDA graph, on batches like `batch`."""
    batch, graph, stream = batch.clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        take_step(batch)
    with torch.cuda.graph(graph, stream=stream):
        take_step(batch)

    def replay(next_batch):
        batch.copy_(next_batch)
        graph.replay()

    return replay


def iter_plain_steps(graph, settings, capture=False):
    """Yield after each step: one product with the whole table, then a gather of the negatives."""
    device, size = select_device(settings), 2 * settings.batch_size
    model = PLAIN_MODELS[settings.model](graph, settings.embedding_dim).to(device)
    optimiser = torch.optim.Adagrad(model.parameters(), lr=settings.lr)
    entity, relation, target = (
        torch.tensor(ids, device=device) for ids in graph.get_queries("train")
    )

    def run_step(batch):
        negatives = torch.randint(
            len(graph.entities), (len(batch), settings.num_neg), device=device
        )
        columns = torch.cat([target[batch, None], negatives], dim=1)
        scores = model.score_columns(entity[batch], relation[batch], columns)
        optimiser.zero_grad()
        F.cross_entropy(scores, torch.zeros_like(batch)).backward()
        optimiser.step()

    run = _capture(run_step, torch.arange(size, device=device)) if capture else run_step
    while True:
        batches = torch.randperm(len(target), device=device).split(size)
        # A graph has one shape, so it leaves out an epoch's last, shorter batch.
        for batch in batches[:-1] if capture else batches:
            run(batch)
            yield


def iter_pykeen_steps(graph, settings):
    """Yield the model after each step of PyKEEN's training loop, which waits in another thread."""
    from pykeen import models
    from pykeen.training import SLCWATrainingLoop, TrainingCallback
    from pykeen.triples import CoreTriplesFactory

    logging.getLogger("pykeen").setLevel(logging.ERROR)
    triples = CoreTriplesFactory.create(
        torch.tensor(graph.train),
        num_entities=len(graph.entities),
        num_relations=len(graph.relations),
        create_inverse_triples=True,
    )
    table = {"shape": settings.embedding_dim, "dropout": 0.2, "initializer": "xavier_normal"}
    common = dict(triples_factory=triples, loss="crossentropy", random_seed=0)
    if settings.model in ("TuckER", "RESCAL", "PairRE"):  # their tables have other shapes
        options = {"TuckER": {"relation_dim": 32, "apply_batch_normalization": False}}
        model_class, options = getattr(models, settings.model), options.get(settings.model, {})
        model = model_class(embedding_dim=settings.embedding_dim, **options, **common)
    else:
        model = models.ERModel(
            interaction=settings.model,
            interaction_kwargs={"p": 2} if settings.model == "TransE" else None,
            entity_representations_kwargs=table,
            relation_representations_kwargs=table,
            **common,
        )
    model = model.to(select_device(settings))
    stepped, resume_queue = SimpleQueue(), SimpleQueue()

    class Pause(TrainingCallback):
        def post_batch(self, epoch, batch, **details):
            stepped.put(True)
            if not resume_queue.get():
                raise CancelledError

    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=triples,
        optimizer=torch.optim.Adagrad(model.parameters(), lr=settings.lr),
        negative_sampler_kwargs={
            "num_negs_per_pos": settings.num_neg,
            "corruption_scheme": ["tail"],
        },
        automatic_memory_optimization=False,
    )
    options = dict(
        num_epochs=10**6, batch_size=2 * settings.batch_size, use_tqdm=False, pin_memory=False
    )
    with ThreadPoolExecutor(1) as thread:
        training = thread.submit(loop.train, triples, callbacks=Pause(), **options)
        training.add_done_callback(lambda _: stepped.put(False))
        try:
            while stepped.get():
                yield model
                resume_queue.put(True)
            training.result()
        finally:
            resume_queue.put(False)


def iter_calls(call):
    while True:
        call()
        yield


def iter_softmax_products(n_queries, n_entities, dim):
    """What a softmax over all entities cannot do without: the scores, and both gradients."""
    queries, table = torch.randn(n_queries, dim), torch.randn(n_entities, dim)
    scores, gradient = torch.empty(n_queries, n_entities), torch.empty_like(table)
    while True:
        multiply_matrices(queries, table.T, out=scores)
        multiply_matrices(scores, table)
        multiply_matrices(scores.T, queries, out=gradient)
        yield
