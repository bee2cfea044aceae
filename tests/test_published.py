"""Accuracy and stability against the published figures. `docs/results.md` has what we measured."""

import pytest

import kgenb

pytestmark = pytest.mark.slow

# Test MRR of the original study's best configurations (GuillaumeMeroue/LinkPerdition, MIT).
PUBLISHED = {
    "kinship": dict(
        TransE=0.214,
        DistMult=0.658,
        ComplEx=0.819,
        RotatE=0.744,
        ConvE=0.802,
        Transformer=0.806,
        RGCN=0.717,
    ),
    "codex-s": dict(TransE=0.348, DistMult=0.413, ComplEx=0.396, RotatE=0.359),
}


def test_distmult_is_as_stable_as_published(tmp_path):
    study = kgenb.study("codex-s", model="DistMult", groups="all", out=tmp_path)
    row = study.table().loc["all"]
    assert row.mrr >= 0.40
    assert row.overlap == pytest.approx(0.571, abs=0.04)


@pytest.mark.parametrize("data, model", [(d, m) for d, models in PUBLISHED.items() for m in models])
def test_the_best_preset_is_as_accurate_as_published(data, model, tmp_path):
    run = kgenb.train(data, model=model, preset="best", out=tmp_path)
    assert run.metrics["mrr"] >= PUBLISHED[data][model] - 0.02


def test_the_stable_preset_is_as_accurate_as_the_best_published_and_stable(tmp_path):
    study = kgenb.study("codex-s", preset="stable", groups="all", n_runs=2, out=tmp_path)
    row = study.table().loc["all"]
    assert row.mrr >= 0.47 and row.overlap >= 0.92
