"""The seed contract. Every model in the registry passes through every test here."""

import random
import signal
import subprocess
import sys
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pytest
import torch

import kgenb
from kgenb.backends.dropout import Dropout
from kgenb.backends.plans import move_to_device
from kgenb.config.resolution import resolve
from kgenb.config.settings import MODEL_NAMES, SEEDS
from kgenb.execution.executor import PendingRuns
from kgenb.runs.assembly import assemble
from kgenb.runs.environment import configure_torch
from kgenb.runs.storage import compute_fingerprint
from kgenb.seeds import Stream
from kgenb.training.cuda_runner import CudaRunner, EagerKeys
from kgenb.training.masking import Masking
from kgenb.training.trainer import Trainer

MODELS = [name for name in MODEL_NAMES if name != "HyNT"]
SMALL = dict(embedding_dim=16, batch_size=100, max_epochs=3, eval_every=1, progress=False)
BACKENDS = [
    pytest.param({}, id="kernels"),
    pytest.param({"use_kernels": False}, id="torch"),
    pytest.param({"use_gpu": True}, id="gpu", marks=pytest.mark.gpu),
    pytest.param({"use_gpu": True, "cuda_graphs": True}, id="graphs", marks=pytest.mark.gpu),
]
SLOW_TORCH_BACKEND = pytest.param({"use_kernels": False}, id="torch", marks=pytest.mark.slow)


def get_small_settings(model):
    special = {"HyNT": {"feed_forward_dim": 32, "context_layers": 2}}
    special |= dict.fromkeys(
        ["CP", "KDGene", "PairRE"], {"objective": "sampled", "num_neg": 5, "dropout_entity": 0.2}
    )
    return {"model": model, **SMALL, **special.get(model, {"num_neg": 5})}


@cache
def load_small_graph(name):
    """A graph with 201 training examples, so that an epoch's last batch holds one."""
    graph = kgenb.load(name)
    if name != "atlas":
        return replace(graph, train=graph.train[:201])
    facts = {**graph.facts, "train": graph.facts["train"].take(np.arange(201))}
    return kgenb.FactGraph.from_facts(name, graph.entities, graph.relations, facts, graph.dated)


@pytest.fixture(params=MODEL_NAMES)
def base(request):
    return get_small_settings(request.param)


@pytest.fixture
def graph(base):
    return load_small_graph("atlas" if base["model"] == "HyNT" else "nations")


@pytest.fixture(params=[BACKENDS[0], SLOW_TORCH_BACKEND, *BACKENDS[2:]])
def keywords(request, base):
    return base | request.param


@dataclass
class Record:
    """Every random value that a run drew, by source, and its weights after each epoch."""

    seed_init: str = ""
    seed_order: list = field(default_factory=list)
    seed_neg: dict = field(default_factory=dict)
    seed_forward: dict = field(default_factory=dict)
    weights: dict = field(default_factory=dict)


def hash_weights(model):
    return compute_fingerprint(
        {name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}
    )


def record_training(graph, **keywords):
    settings, record = resolve(**keywords), Record()
    with configure_torch(settings):
        trainer, _ = assemble(graph, settings)
    trainer.capture = False  # a replay calls no spy; test_gpu.py compares it with eager steps
    sampler = trainer.backend.sampler
    plan_step, sample, slots, mask = (
        Trainer.plan_step,
        sampler.sample,
        Masking.select_slots,
        Dropout.mask,
    )
    epochs = []

    def record_step(self, examples, epoch, batch):
        record.seed_order += examples.tolist()
        epochs.append(epoch)
        return plan_step(self, examples, epoch, batch)

    def record_sample(self, index, key, n_negatives):
        ids = sample(self, index, key, n_negatives)
        rows = zip(index.tolist(), ids.tolist(), strict=True)
        record.seed_neg |= {(epochs[-1], query): row for query, row in rows}
        return ids

    def record_slots(self, examples, epoch):
        result = slots(self, examples, epoch)
        record.seed_neg |= {
            (epoch, fact): p for fact, p in zip(examples, result.position, strict=True)
        }
        return result

    def record_mask(self, site, rate):
        result = mask(self, site, rate)
        if result.threshold:
            assert (self.step, site) not in record.seed_forward, "two sites share one mask"
            ones = torch.ones(8, 32, device="cuda" if settings.use_gpu else "cpu")
            record.seed_forward[self.step, site] = self.backend.gather_rows(
                ones, None, result
            ).tolist()
        return result

    with pytest.MonkeyPatch.context() as patch, configure_torch(settings):
        patch.setattr(Trainer, "plan_step", record_step)
        patch.setattr(sampler, "sample", record_sample)
        patch.setattr(Masking, "select_slots", record_slots)
        patch.setattr(Dropout, "mask", record_mask)
        record.seed_init = hash_weights(trainer.model)
        for _ in trainer.iter_steps():
            trainer.synchronize()
            if trainer.progress.batch == 0:
                record.weights[trainer.progress.epoch] = hash_weights(trainer.model)
    return record


@pytest.mark.parametrize("seed", SEEDS)
def test_a_seed_changes_its_own_draws_and_no_others(graph, base, seed):
    reference, other = (
        record_training(graph, **base),
        record_training(graph, **base, **{seed: 43}),
    )
    assert [name for name in SEEDS if getattr(reference, name) != getattr(other, name)] == [seed]
    assert reference.weights[1] != other.weights[1]


def test_a_triple_keeps_its_negatives_in_any_batch(graph, base):
    reference = record_training(graph, **base).seed_neg
    assert len(reference) == 3 * 201 * (2 if "num_neg" in base else 1)
    assert (
        record_training(graph, **base | {"batch_size": 33, "seed_order": 1}).seed_neg == reference
    )


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_draws_are_independent_of_backend(graph, base, backend):
    reference, other = record_training(graph, **base), record_training(graph, **base, **backend)
    for seed in SEEDS:
        assert getattr(reference, seed) == getattr(other, seed)


@pytest.mark.parametrize("backend", BACKENDS[1:])
@pytest.mark.parametrize("num_neg", [5, 50])
def test_loss_and_gradients_are_independent_of_backend(graph, base, backend, num_neg):
    results, backends = [], set()
    for extra in ({}, backend):
        settings = resolve(**base | extra).replace(num_neg=num_neg)
        with configure_torch(settings):
            trainer, _ = assemble(graph, settings)
            backends.add(trainer.backend.scoring)
            plan = move_to_device(trainer.plan_step(np.arange(50), 0, 0).batch, trainer.device)
            keys, loss = Stream("forward", 42), 0.0
            keys = EagerKeys(keys, 0, trainer.device) if settings.cuda_graphs else keys
            for part in trainer.objective.compute_losses(
                plan, Dropout(trainer.backend.scoring, keys)
            ):
                part.backward()
                loss += part.item()
        results.append([loss, *(p.grad.cpu() for p in trainer.model.parameters())])
    assert len(backends) == 2
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


def test_weights_do_not_depend_on_validation(graph, keywords):
    reference_weights = record_training(graph, **keywords).weights
    assert len(set(reference_weights.values())) == 3
    assert record_training(graph, **keywords | {"eval_every": 100}).weights == reference_weights


def get_global_rng_states():
    cuda = [state.tolist() for state in torch.cuda.get_rng_state_all()]
    _, numpy_words, *numpy_position = np.random.get_state()
    return (
        random.getstate(),
        numpy_words.tolist(),
        numpy_position,
        torch.get_rng_state().tolist(),
        cuda,
    )


def test_global_generators_are_neither_read_nor_written(graph, keywords, tmp_path):
    fingerprints = set()
    for seed, progress in ((1, False), (2, True)):
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
        before = get_global_rng_states()
        run = kgenb.train(graph, out=tmp_path / str(seed), **keywords | {"progress": progress})
        run.predict(head=graph.entities.labels[0], relation=graph.relations.labels[0])
        assert get_global_rng_states() == before
        fingerprints.add(run.fingerprint)
    assert len(fingerprints) == 1


def test_two_threads_repeat(graph, keywords, tmp_path):
    keywords |= {"max_epochs": 1}
    runs = [kgenb.train(graph, out=tmp_path / name, threads=2, **keywords) for name in "ab"]
    assert runs[0].fingerprint == runs[1].fingerprint


@pytest.mark.parametrize("model", ["TransE", "DistMult", "ComplEx", "RotatE"])
def test_threads_give_a_shallow_model_the_bits_of_one(model, tmp_path, monkeypatch):
    monkeypatch.setattr("kgenb.backends.numba_backend.BLOCK_ROWS", 16)
    monkeypatch.setattr("kgenb.training.optimizers._PIECE", 1024)
    options = dict(model=model, num_neg=10, max_epochs=2, progress=False)
    runs = [kgenb.train("umls", out=tmp_path / str(n), threads=n, **options) for n in (1, 3)]
    assert runs[0].fingerprint == runs[1].fingerprint


@pytest.mark.parametrize(
    "backend", [pytest.param({}, id="kernels", marks=pytest.mark.slow), *BACKENDS[2:]]
)
def test_workers_give_the_bits_of_this_process(backend, tmp_path):
    jobs = {
        tmp_path / model: resolve(**get_small_settings(model), **backend) for model in MODEL_NAMES
    }
    kgenb.Local(workers=2).start(PendingRuns(tmp_path, load_small_graph("nations"), jobs))
    for directory in jobs:
        in_process = kgenb.train(
            load_small_graph("nations"),
            out=directory / "here",
            **get_small_settings(directory.name),
            **backend,
        )
        assert kgenb.load_run(directory).fingerprint == in_process.fingerprint


def train_with_interruptions(graph, out, interval, **keywords):
    """Press Ctrl-C in the middle of every `interval`th step, and repeat the call until it ends."""
    step, n_steps, n_interruptions = Trainer.plan_step, 0, 0

    def raise_during_step(self, *arguments):
        nonlocal n_steps
        n_steps += 1
        if n_steps % interval == 0:
            signal.raise_signal(signal.SIGINT)
        return step(self, *arguments)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # CI may ignore it
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "plan_step", raise_during_step)
        patch.setattr(CudaRunner, "max_chunk_size", 1)
        while True:
            try:
                run = kgenb.train(graph, out=out, **keywords)
                break
            except KeyboardInterrupt:
                n_interruptions += 1
                assert n_interruptions < 100, "training makes no progress"
    signal.signal(signal.SIGINT, previous_handler)
    assert n_interruptions == n_steps // interval > 0
    return run


@pytest.mark.parametrize("interval, resumed_from", [(2, 2), (9, 3)])  # of nine steps
def test_interrupted_runs_end_with_the_same_bits(graph, keywords, interval, resumed_from, tmp_path):
    whole = kgenb.train(graph, out=tmp_path / "whole", **keywords)
    resumed = train_with_interruptions(graph, tmp_path / "pieces", interval, **keywords)
    assert (resumed.fingerprint, resumed.metrics) == (whole.fingerprint, whole.metrics)
    assert resumed.history.drop(columns="seconds").equals(whole.history.drop(columns="seconds"))
    assert resumed.resumed_from == resumed_from


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("method", [dict(num_shared=3), dict(objective="all_entities")])
def test_members_resume_and_follow_their_seeds(backend, method, tmp_path):
    graph, keywords = load_small_graph("umls"), SMALL | backend | method
    keywords |= dict(preset="stable", members=2, reg_entity_weight=0.02, path_reranking=False)
    whole = kgenb.train(graph, out=tmp_path / "whole", **keywords)
    resumed = train_with_interruptions(graph, tmp_path / "pieces", interval=4, **keywords)
    assert resumed.fingerprint == whole.fingerprint
    assert (whole.get_ranking(51).top[:, :50] == whole.ranking.top).all()
    for seed in SEEDS:
        other = kgenb.train(graph, out=tmp_path / seed, **keywords, **{seed: 1})
        assert (other.fingerprint != whole.fingerprint) == whole.config.uses(seed)


FULL = {"objective": "all_entities", "label_smoothing": 0.1}
METHODS = {
    "fixed": dict(
        num_neg=5, fixed_negatives=True, loss_type="margin", reg_type="l1", optimizer="sgd"
    ),
    "unfiltered": dict(
        num_neg=5, filter_negatives=False, loss_type="bce", reg_type="l2", lr_schedule="cosine"
    ),
    "adversarial": dict(
        num_neg=5,
        loss_type="adversarial",
        reg_type="l3",
        optimizer="adam",
        init_function="kaiming_uniform",
    ),
    "full": FULL
    | dict(loss_type="bce", lr_schedule="plateau", plateau_patience=1, early_stop_delta=1),
    "grouped": FULL
    | dict(group_by_query=True, reg_type="n3", relation_prediction=0.1, relation_sample=2),
    "shared": dict(objective="shared", num_shared=3, max_answers=2, reg_type="n3"),
    "decay": dict(num_neg=5, optimizer="adamw", weight_decay=0.1),
    "no-inverse": dict(
        num_neg=5, use_inverse=False, reg_type="n3", relation_prediction=0.1, relation_sample=2
    ),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("backend", [BACKENDS[0], *BACKENDS[2:]])
@pytest.mark.parametrize("base", list(map(get_small_settings, MODELS)), ids=MODELS)
def test_every_training_method_resumes_with_the_same_bits(graph, base, backend, method, tmp_path):
    keywords = (
        {name: value for name, value in base.items() if name != "num_neg"}
        | backend
        | METHODS[method]
    )
    if method == "no-inverse" and base["model"] in (
        "ConvE",
        "Transformer",
        "CP",
        "KDGene",
        "TuckER",
    ):
        with pytest.raises(kgenb.KgenbError, match="without use_inverse"):
            kgenb.train(graph, out=tmp_path, **keywords)
        return
    whole = kgenb.train(graph, out=tmp_path / "whole", **keywords)
    resumed = train_with_interruptions(graph, tmp_path / "pieces", interval=4, **keywords)
    assert resumed.fingerprint == whole.fingerprint
    assert resumed.history.loss.equals(whole.history.loss) and whole.history.loss.nunique() == 3


@pytest.mark.parametrize("backend", [BACKENDS[0], *BACKENDS[2:]])
@pytest.mark.parametrize(
    "request_low_precision",
    [
        "torch.backends.fp32_precision = 'tf32'; torch.backends.mkldnn.fp32_precision = 'bf16'",
        "torch.set_float32_matmul_precision('medium')",
    ],
)
@pytest.mark.slow
def test_precision_settings_of_the_caller_change_no_bit(backend, request_low_precision, tmp_path):
    options = (
        dict(model="ConvE", embedding_dim=32, num_neg=5, max_epochs=1, progress=False) | backend
    )
    program = f"""
import kgenb, torch
{request_low_precision}
groups = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul, torch.backends.cudnn.conv
before = [group.fp32_precision for group in groups]
kgenb.train("nations", out={str(tmp_path / "low")!r}, **{options})
assert [group.fp32_precision for group in groups] == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    expected = kgenb.train("nations", out=tmp_path / "default", **options)
    assert kgenb.load_run(tmp_path / "low").fingerprint == expected.fingerprint


def test_packed_experiments_have_the_bits_of_unpacked_ones(tmp_path, monkeypatch):
    options = dict(model="DistMult", num_neg=5, workers=1, **SMALL)

    def run_experiments(out):
        study = kgenb.study("nations", groups="all", n_runs=3, out=out / "study", **options)
        sweep = kgenb.sweep("nations", grid={"lr": [0.1, 0.2, 1e12]}, out=out / "sweep", **options)
        folds = kgenb.cross_validate("nations", n_folds=3, out=out / "folds", **options)
        runs = [*study.runs["all"], *sweep.runs.values(), *folds.runs.values()]
        return [run.fingerprint for run in runs]

    expected, joined_runs = run_experiments(tmp_path / "unpacked"), []
    for module in ("local", "packing"):
        monkeypatch.setattr(f"kgenb.execution.{module}.can_pack", lambda *arguments: True)
    monkeypatch.setattr(
        "kgenb.execution.packing.has_room_for", lambda *_: not joined_runs.append(1)
    )
    assert run_experiments(tmp_path / "packed") == expected and len(expected) == 8  # one diverged
    assert len(joined_runs) == 3 * 2
