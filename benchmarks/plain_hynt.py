"""HyNT from stock layers: each batch padded to its longest fact, every head on every slot."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from kgenb.data.fact_graph import fit_scaling
from kgenb.data.facts import MASK, MASKED_NUMBER, NUMBER, Slots, find_masked_pairs
from kgenb.runs.environment import select_device


class PlainHyNT(nn.Module):
    def __init__(self, graph, settings):
        super().__init__()
        dim, (self.n_entities, self.n_relations, _) = settings.embedding_dim, graph.size
        self.values = nn.Embedding(self.n_entities + self.n_relations + 1, dim)
        self.relations = nn.Embedding(self.n_relations + 1, dim)
        self.markers = nn.Parameter(torch.randn(7, dim) / dim**0.5)
        self.of_triple, self.of_qualifier = nn.Linear(3 * dim, dim), nn.Linear(2 * dim, dim)
        layer = nn.TransformerEncoderLayer(
            dim,
            settings.num_heads,
            settings.feed_forward_dim,
            settings.dropout_encoder,
            batch_first=True,
        )
        self.context, self.prediction = (
            nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)
            for depth in (settings.context_layers, settings.prediction_layers)
        )
        sizes = self.n_entities, self.n_relations, self.n_relations
        self.heads = nn.ModuleList(nn.Linear(dim, size) for size in sizes)

    def forward(self, masked_facts):
        """The three heads' outputs at each blank."""
        n, mask = len(masked_facts), len(self.values.weight) - 1
        position = np.arange(len(masked_facts.owner)) - masked_facts.first[masked_facts.owner]

        def upload(values):
            return torch.from_numpy(values).to(self.markers.device)

        def pad_values(values):
            table = np.zeros((n, masked_facts.sizes.max()), values.dtype)
            table[masked_facts.owner, position] = values
            return upload(table)

        numeric, hidden = (
            np.isin(masked_facts.entity, [NUMBER, MASKED_NUMBER]),
            masked_facts.relation == MASK,
        )
        ids = np.where(numeric, self.n_entities + masked_facts.relation, masked_facts.entity)
        ids[(ids == MASK) | (numeric & hidden)] = mask
        factor = np.where(
            masked_facts.entity == NUMBER, masked_facts.number, np.where(numeric, 0.5, 1)
        )
        head = self.values(upload(np.where(masked_facts.head < 0, mask, masked_facts.head)))
        value = self.values(pad_values(ids)) * pad_values(factor).float()[..., None]
        relation = self.relations(
            pad_values(np.where(hidden, self.n_relations, masked_facts.relation))
        )

        pairs = torch.cat([relation, value], 2)
        triple = self.of_triple(torch.cat([head, pairs[:, 0]], 1)) + self.markers[0]
        tokens = torch.cat([triple[:, None], self.of_qualifier(pairs[:, 1:]) + self.markers[1]], 1)
        context = self.context(tokens, src_key_padding_mask=~pad_values(position >= 0))

        rows, masked_pairs = np.arange(n), find_masked_pairs(masked_facts)
        at = position[masked_pairs]
        parts = [context[rows, at], head + self.markers[2]]
        parts += [relation[rows, at] + self.markers[np.where(at, 5, 3)]]
        parts += [value[rows, at] + self.markers[np.where(at, 6, 4)]]
        absent = upload((at > 0)[:, None] & (np.arange(4) == 1))
        out = self.prediction(torch.stack(parts, 1), src_key_padding_mask=absent)
        slot = np.where(masked_facts.head == MASK, 1, np.where(hidden[masked_pairs], 2, 3))
        return [output(out)[rows, slot] for output in self.heads]


def iter_plain_steps(graph, settings):
    device = select_device(settings)
    model, random = PlainHyNT(graph, settings).to(device), np.random.default_rng(0)
    optimiser = torch.optim.Adam(model.parameters(), settings.lr, fused=True)
    facts = fit_scaling(graph, settings.scaling).apply(graph.facts["train"])
    while True:
        batch = random.integers(len(facts), size=settings.batch_size)
        slots = Slots(facts, batch, random.integers(1 + 2 * facts.sizes[batch]))
        *logits, numbers = model(slots.mask_slots())
        ids, loss = torch.from_numpy(slots.ids).to(device), 0
        for kind, scores in zip(("entity", "relation"), logits, strict=True):
            rows = slots.is_kind(kind)
            loss += cross_entropy(scores[rows], ids[rows], label_smoothing=settings.label_smoothing)
        if (rows := slots.is_kind("number")).any():
            true = torch.from_numpy(slots.numbers[rows]).float().to(device)
            loss += mse_loss(numbers[np.flatnonzero(rows), slots.relation[rows]], true)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)
        optimiser.step()
        yield
