"""A user's loss, sampler, regulariser and callbacks; warm starts; and other triples."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import kgenb
from kgenb.config.settings import SEEDS

SETTINGS = dict(model="DistMult", embedding_dim=8, num_neg=4, max_epochs=2, progress=False)


def test_user_loss_equals_the_built_in_one(nations, tmp_path):
    def compute_hinge_loss(scores):
        return (1 + scores[:, 1:] - scores[:, :1]).relu().mean()

    run = kgenb.train(nations, loss=compute_hinge_loss, out=tmp_path / "a", **SETTINGS)
    expected = kgenb.train(nations, loss_type="margin", out=tmp_path / "b", **SETTINGS)
    assert run.fingerprint == expected.fingerprint


def test_user_regularizer_equals_n3(nations, tmp_path):
    def compute_n3(model, *factors):
        return 0.01 * sum(rows.abs().pow(3).sum(1).mean() for rows in factors)

    options = SETTINGS | dict(optimizer="sgd", lr=3)
    run = kgenb.train(nations, regularizer=compute_n3, out=tmp_path / "a", **options)
    expected = kgenb.train(nations, reg_type="n3", out=tmp_path / "b", **options)
    torch.testing.assert_close(run.model.state_dict(), expected.model.state_dict())


def test_sampler_draws_follow_seed_neg_alone(nations, tmp_path):
    def record_draws(name, **changes):
        draws = set()

        def sample(queries, uniform, graph):
            assert not len(graph.valid) and not len(graph.test)
            draws.update(zip(*queries, uniform[:, 0], strict=True))
            return (uniform * 3).astype(int)

        run = kgenb.train(nations, sampler=sample, out=tmp_path / name, **SETTINGS | changes)
        return draws, run.fingerprint

    reference, fingerprint = record_draws("reference")
    assert fingerprint != kgenb.train(nations, out=tmp_path / "plain", **SETTINGS).fingerprint
    assert record_draws("batch", batch_size=77)[0] == reference
    assert [seed for seed in SEEDS if record_draws(seed, **{seed: 1})[0] != reference] == [
        "seed_neg"
    ]


@pytest.mark.parametrize(
    "option, message",
    [
        (dict(sampler=lambda q, uniform, g: np.random.randint(3, size=uniform.shape)), "global"),
        (dict(loss=lambda scores: (scores * torch.rand(1)).mean()), "global"),
        (dict(loss=lambda scores: scores[:, 0]), "one differentiable number"),
        (dict(loss=lambda scores: scores.mean(), loss_type="bce"), "only one"),
    ],
)
def test_invalid_function_is_rejected_before_training(nations, option, message, tmp_path):
    with pytest.raises(kgenb.KgenbError, match=message):
        kgenb.train(nations, out=tmp_path / "a", **option, **SETTINGS)
    assert not (tmp_path / "a").exists()


def test_stored_function_name_is_never_imported(nations, tmp_path):
    run = kgenb.train(nations, out=tmp_path, **SETTINGS)
    config = json.loads((run.path / "config.json").read_bytes())
    for name in ("this:s", "this:s@0123456789"):
        config["settings"]["loss"] = name
        (run.path / "config.json").write_text(json.dumps(config), encoding="utf-8")
        with pytest.raises(kgenb.KgenbError, match="Pass it again|not written by kgenb"):
            kgenb.load_run(run.path).refit()


def test_callbacks_see_each_event_and_change_no_weight(nations, tmp_path):
    events, ids = [], torch.arange(4)

    def record(event):
        event.model(ids, ids, ids)
        events.append((event.kind, event.epoch, event.valid_mrr))

    options = SETTINGS | dict(model="ConvE", embedding_dim=16, max_epochs=3, eval_every=2)
    run = kgenb.train(nations, callbacks=[record], out=tmp_path / "a", **options)
    _, second, third = run.history.valid_mrr
    assert events == [
        ("epoch", 1, None),
        *(("epoch", 2, second), ("validation", 2, second)),
        *(("epoch", 3, third), ("validation", 3, third)),
    ]
    assert run.fingerprint == kgenb.train(nations, out=tmp_path / "b", **options).fingerprint


def test_default_recipe_starts_each_member_from_its_own_columns(nations, tmp_path):
    options = dict(path_reranking=False, progress=False)
    shape = dict(members=3, embedding_dim=12, max_epochs=1, reg_entity_weight=0.03)
    source = kgenb.train(
        replace(nations, train=nations.train[50:]), out=tmp_path / "a", **shape, **options
    )
    warm = kgenb.train(nations, init_from=source.path, lr=1e-9, out=tmp_path / "b", **options)
    assert (warm.config.members, warm.config.reg_entity_weight) == (3, 0.03)
    torch.testing.assert_close(warm.model.state_dict(), source.model.state_dict())


def test_early_stopped_run_is_unchanged_by_more_epochs(nations, tmp_path):
    options = SETTINGS | dict(eval_every=1, early_stop_patience=1, early_stop_delta=1)
    first, second = (
        kgenb.train(nations, out=tmp_path, **options | {"max_epochs": n}) for n in (5, 9)
    )
    assert (second.fingerprint, second.epochs, second.config.max_epochs) == (
        first.fingerprint,
        2,
        9,
    )


def test_evaluate_filters_every_split_and_the_given_triples(nations, tmp_path):
    whole = kgenb.train(nations, out=tmp_path / "a", **SETTINGS)
    partial = kgenb.train(replace(nations, test=nations.test[:100]), out=tmp_path / "b", **SETTINGS)
    nations.to_frame("test")[100:].to_csv(tmp_path / "other.tsv", sep="\t", index=False)
    metrics = partial.evaluate(tmp_path / "other.tsv")
    assert metrics["mr"] == pytest.approx(whole.ranking.ranks().reshape(2, -1)[:, 100:].mean())
    assert all(word in repr(metrics) for word in ("filtered", "head and tail", "Ties"))


def test_ablations_get_distinct_labels_and_a_latex_table(nations, tmp_path):
    options = dict(groups="all", n_runs=3, workers=1)
    changes = [dict(lr=1e-6), dict(lr=0.3), dict(model="TransE")]
    studies = [
        kgenb.study(nations, out=tmp_path / str(n), **options, **SETTINGS | c)
        for n, c in enumerate(changes)
    ]
    table, labels = kgenb.compare(studies), ["DistMult (lr=1e-06)", "DistMult (lr=0.3)", "TransE"]
    assert table.index.tolist() == kgenb.collect(studies).model.tolist() == labels
    assert table.mrr.tolist() == [study.table().mrr["all"] for study in studies]
    assert np.isnan(table.mrr_p[table.mrr.idxmax()]) and table.mrr_p.iloc[0] < 0.05

    kgenb.save(table, tmp_path / "table.tex")
    text = (tmp_path / "table.tex").read_text(encoding="utf-8")
    assert (
        rf"\textbf{{{table.mrr.max():.3f}}}" in text
        and rf"{table.mrr.iloc[0]:.3f}$^\dagger$" in text
    )
