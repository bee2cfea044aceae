"""What the seed contract's tiny graphs cannot show about a GPU."""

import shutil
import time
from functools import partial
from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch

import kgenb
from kgenb.backends import torch_backend
from kgenb.config.resolution import resolve
from kgenb.config.settings import MODEL_NAMES
from kgenb.execution import packing
from kgenb.execution.executor import PendingRuns, read_failure
from kgenb.runs.training import Training
from kgenb.training.trainer import Trainer

pytestmark = pytest.mark.gpu

QUICK = dict(max_epochs=1, progress=False, use_gpu=True, cuda_graphs=True)
FULL = dict(objective="all_entities", label_smoothing=0.1)
CASES = {model: ("kinship", dict(model=model)) for model in MODEL_NAMES} | {
    "L1": ("kinship", dict(model="TransE", norm=1, loss_type="margin", optimizer="sgd")),
    "Adam": ("kinship", dict(model="RotatE", norm=2, optimizer="adam", lr_schedule="cosine")),
    "N3": ("kinship", dict(model="ComplEx", reg_type="n3", use_inverse=False, clip_norm=0.1)),
    "members": ("kinship", dict(model="ComplEx", members=2, group_by_query=True, **FULL)),
    "shared": ("umls", dict(model="ComplEx", objective="shared", num_shared=9, reg_type="n3")),
    "distances": ("umls", dict(model="RotatE", relation_prediction=0.1, **FULL)),
    "grouped": ("umls", dict(model="DistMult", group_by_query=True, loss_type="bce", **FULL)),
    "pools": ("clinic", dict(model="KDGene", candidates_only=True, group_by_query=True)),
    "sampled pools": ("clinic", dict(model="DistMult", candidates_only=True)),
    "numbers": ("atlas", dict(model="HyNT", context_layers=2, prediction_layers=2)),
}


@pytest.fixture
def replays(monkeypatch):
    replay, graphs = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: graphs.append(1) or replay(g))
    return graphs


def train_on_cpu(data, **options):
    return kgenb.train(
        data, **{k: v for k, v in options.items() if k not in ("use_gpu", "cuda_graphs")}
    )


def train_eagerly(data, **options):
    initialise = Trainer.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "__init__", lambda *args: initialise(*args[:5], capture=False))
        return kgenb.train(data, **options)


@pytest.mark.parametrize("batch_size", [256, 2048])  # the kernels are chosen by size
@pytest.mark.parametrize("case", CASES)
def test_captured_steps_have_the_bits_of_eager_ones(case, batch_size, replays, tmp_path):
    data, options = CASES[case]
    options = options | QUICK | {"batch_size": batch_size, "max_epochs": 3}
    eager = train_eagerly(data, out=tmp_path / "eager", **options)
    assert not replays
    captured = kgenb.train(data, out=tmp_path / "captured", **options)
    assert replays and (captured.fingerprint, captured.metrics) == (
        eager.fingerprint,
        eager.metrics,
    )
    assert captured.history.loss.equals(eager.history.loss)


@pytest.mark.parametrize("case", CASES)
def test_captured_steps_follow_the_cpu(case, replays, tmp_path):
    # SGD does not amplify rounding, so a frozen mask, negative or rate would stand out.
    data, options = CASES[case]
    options = options | QUICK | dict(embedding_dim=32, max_epochs=3, batch_size=1024)
    options |= dict(optimizer="sgd", lr=0.02, lr_schedule="cosine", eval_every=3)
    untrained = kgenb.train(data, out=tmp_path / "0", **options | {"max_epochs": 0}).embeddings()
    on_gpu = kgenb.train(data, out=tmp_path / "gpu", **options)
    on_cpu = train_on_cpu(data, out=tmp_path / "cpu", **options)
    error, change = (
        np.linalg.norm(t - on_cpu.embeddings()) for t in (on_gpu.embeddings(), untrained)
    )
    assert replays and error < 0.02 * change
    pd.testing.assert_series_equal(on_gpu.history.loss, on_cpu.history.loss, rtol=1e-3)


@pytest.mark.parametrize("model", ["DistMult", "TransE"])
def test_a_large_table_follows_the_cpu_and_repeats(model, replays, tmp_path):
    ids = np.random.default_rng(0).integers([70_000, 5, 70_000], size=(60_000, 3)).astype(str)
    triples = list(map(tuple, ids.tolist()))
    splits = {"train": triples, "valid": triples[:50], "test": triples[50:100]}
    graph = kgenb.Graph.from_triples("random", splits)
    options = QUICK | dict(model=model, embedding_dim=130, num_neg=40, batch_size=2000)
    captured = kgenb.train(graph, out=tmp_path / "captured", **options)
    assert replays
    assert (
        captured.fingerprint == train_eagerly(graph, out=tmp_path / "eager", **options).fingerprint
    )
    on_cpu = train_on_cpu(graph, out=tmp_path / "cpu", **options)
    assert np.median(np.abs(captured.embeddings() - on_cpu.embeddings())) < 1e-4


class Gated(kgenb.TripleModel):
    def query(self, head, relation, dropout):
        return dropout(head * relation.sigmoid(), "gate", 0.3)


class ReadsValue(kgenb.TripleModel):
    def query(self, head, relation, dropout):
        return head * relation / relation.abs().max().item()


class InvertsMatrix(kgenb.TripleModel):
    def query(self, head, relation, dropout):
        identity = torch.eye(head.shape[1], device=head.device)
        return head @ torch.linalg.inv(identity + relation.mean(0).diag())


class WarmsUp(kgenb.TripleModel):
    call_count = 0

    def query(self, head, relation, dropout):
        self.call_count += 1
        return head * relation * (1 if self.call_count < 50 else 2)


@pytest.mark.parametrize("model", [Gated, ReadsValue, InvertsMatrix, WarmsUp])
def test_a_user_model_is_captured_only_if_that_changes_nothing(model, replays, tmp_path):
    options = QUICK | dict(model=model, max_epochs=3)
    run = kgenb.train("kinship", out=tmp_path / "default", **options)
    assert bool(replays) == (model is Gated)
    assert (
        run.fingerprint == train_eagerly("kinship", out=tmp_path / "eager", **options).fingerprint
    )


def test_the_number_of_branches_changes_no_bit(tmp_path, monkeypatch):
    options = QUICK | dict(model="ComplEx", members=16, max_epochs=3, **FULL)
    branched = kgenb.train("kinship", out=tmp_path / "branched", **options)
    monkeypatch.setattr("kgenb.training.members._MAX_BRANCHES", 0)
    assert (
        kgenb.train("kinship", out=tmp_path / "serial", **options).fingerprint
        == branched.fingerprint
    )


def train_together(graph, path, variants):
    runs = {
        path / str(i): resolve(graph.size, **QUICK | overrides)
        for i, overrides in enumerate(variants)
    }
    kgenb.Local(workers=1).start(PendingRuns(path, graph, runs))
    return list(runs)


def require_fingerprints_of_single_runs(graph, directories, variants):
    for directory, overrides in zip(directories, variants, strict=True):
        alone = kgenb.train(graph, out=directory / "alone", **QUICK | overrides)
        assert kgenb.load_run(directory).fingerprint == alone.fingerprint, overrides


def test_a_run_among_others_has_the_bits_that_it_has_alone(tmp_path, monkeypatch):
    graph, open_counts = kgenb.load("kinship"), []
    variants = [
        overrides | {"max_epochs": 8} for data, overrides in CASES.values() if data == "kinship"
    ]
    variants += [dict(model="DistMult", seed=seed, max_epochs=20) for seed in range(12)]
    variants += [dict(model="TransE", max_epochs=99, early_stop_patience=5, early_stop_delta=1)]
    diverging = dict(model="DistMult", optimizer="sgd", lr=1e30)
    start_next_run = packing.Pack._start_next_run
    monkeypatch.setattr(
        packing.Pack,
        "_start_next_run",
        lambda pack: open_counts.append(len(pack._turns)) or start_next_run(pack),
    )
    failed, *directories = train_together(graph, tmp_path, [diverging, *variants])
    assert max(open_counts) == packing.MAX_PACKED_RUNS and read_failure(failed).diverged
    assert kgenb.load_run(directories[-1]).epochs == 10
    require_fingerprints_of_single_runs(graph, directories, variants)


def test_runs_that_exhaust_the_memory_wait_for_their_turn(tmp_path):
    graph = kgenb.load("kinship")
    variants = [
        dict(model="ConvE", embedding_dim=512, seed=seed, max_epochs=2) for seed in range(6)
    ]
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + 5 * 2**30
    error_count = torch.cuda.memory_stats().get("num_ooms", 0)
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        directories = train_together(graph, tmp_path, variants)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > error_count
    assert [read_failure(directory) for directory in directories] == [None] * 6
    require_fingerprints_of_single_runs(graph, directories, variants)


def test_a_stopped_study_resumes_with_the_same_bits(tmp_path, monkeypatch):
    stop_file, advance, turns = tmp_path / "stop", Training.advance, count()
    study = partial(
        kgenb.study,
        "kinship",
        model="DistMult",
        groups="all",
        workers=1,
        **QUICK | {"max_epochs": 40},
    )

    def step_until_stopped(training):
        if next(turns) >= 100:
            stop_file.touch()
            time.sleep(0.02)  # the file is polled
        return advance(training)

    with monkeypatch.context() as patch, pytest.raises(kgenb.Stopped):
        patch.setattr(Training, "advance", step_until_stopped)
        study(out=tmp_path / "resumed", stop_file=str(stop_file))
    assert len(list(tmp_path.glob("resumed/runs/*/checkpoint.safetensors"))) == 5
    resumed, whole = (study(out=tmp_path / name).runs["all"] for name in ("resumed", "whole"))
    assert [run.fingerprint for run in resumed] == [run.fingerprint for run in whole]


@pytest.mark.parametrize("data, model", [("kinship", "RotatE"), ("atlas", "HyNT")])
def test_a_study_is_measured_as_on_the_cpu(data, model, tmp_path, monkeypatch):
    study = kgenb.study(data, model=model, groups="all", n_runs=4, out=tmp_path, **QUICK)
    on_gpu = study.table(), study.voting()
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    study = kgenb.load_study(tmp_path)
    pd.testing.assert_frame_equal(on_gpu[0], study.table(), atol=1e-6)
    pd.testing.assert_frame_equal(on_gpu[1], study.voting(), atol=5e-3)


def test_a_cross_validation_has_the_bits_of_single_runs(tmp_path):
    options = QUICK | dict(model="KDGene", max_epochs=3)
    for number, run in kgenb.cross_validate("clinic", out=tmp_path, **options).runs.items():
        alone = kgenb.train(
            run.graph,
            out=tmp_path / str(number),
            **run.config.values("identity") | QUICK | {"max_epochs": 3},
        )
        assert alone.fingerprint == run.fingerprint


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_a_run_gives_its_answers_without_a_gpu(model, tmp_path, monkeypatch):
    stored = kgenb.train("kinship", model=model, out=tmp_path, **QUICK).ranking
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    rescored = kgenb.load_run(tmp_path).get_ranking(51)
    assert (rescored.above == stored.above).mean() > 0.98  # rounding may swap close scores
    np.testing.assert_allclose(rescored.top_scores[:, :50], stored.top_scores, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_steps_without_cuda_graphs_repeat_and_follow_the_cpu(case, replays, tmp_path):
    data, options = CASES[case]
    options = options | QUICK | dict(cuda_graphs=False, optimizer="sgd", lr=0.01, embedding_dim=32)
    first, second = (kgenb.train(data, out=tmp_path / name, **options) for name in "ab")
    assert first.fingerprint == second.fingerprint and not replays
    on_cpu = train_on_cpu(data, out=tmp_path / "cpu", **options)
    pd.testing.assert_series_equal(first.history.loss, on_cpu.history.loss, rtol=1e-3)


@pytest.mark.parametrize("model", ["ComplEx", "ConvE", "Transformer", "RGCN", "HyNT"])
def test_the_mask_kernel_changes_no_bit(model, tmp_path, monkeypatch):
    options = QUICK | dict(model=model, cuda_graphs=False)
    fused = kgenb.train("kinship", out=tmp_path / "fused", **options)
    assert torch_backend.select_gpu_dropout() is not torch_backend._apply_dropout
    monkeypatch.setattr(torch_backend, "select_gpu_dropout", lambda: torch_backend._apply_dropout)
    assert (
        kgenb.train("kinship", out=tmp_path / "plain", **options).fingerprint == fused.fingerprint
    )
