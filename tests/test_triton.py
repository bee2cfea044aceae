"""The GPU's training step, checked without a GPU: in Triton's interpreter, and by compiling it."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from fake_cuda import install_fake_cuda
from torch.utils._python_dispatch import _disable_current_modes

import kgenb
from kgenb.backends.plans import flatten_plan
from kgenb.config.resolution import resolve
from kgenb.config.settings import MODEL_NAMES
from kgenb.models.conve import project_all_channels
from kgenb.runs.assembly import assemble
from kgenb.seeds import Stream
from kgenb.training.capture_check import OperationRecorder, prepare_trial_step
from kgenb.training.cuda_runner import BufferedKeys, CudaRunner, EagerKeys, PackedPlan, derive_keys

pytest.importorskip("triton")
needs_interpreter = pytest.mark.skipif(torch.cuda.is_available(), reason="test_gpu.py covers it")

COMMON_SETTINGS = dict(
    embedding_dim=16, batch_size=2, optimizer="sgd", lr=0.1, lr_schedule="cosine"
)
ALL_ENTITIES = dict(objective="all_entities", label_smoothing=0.1)
CASES = {model: dict(model=model) for model in MODEL_NAMES} | {
    "Transformer": dict(model="Transformer", embedding_dim=8),
    "HyNT": dict(model="HyNT", feed_forward_dim=8, context_layers=2),
    "no inverse": dict(model="TransE", norm=1, use_inverse=False, loss_type="adversarial"),
    "distances": dict(model="RotatE", relation_prediction=0.1, relation_sample=1, **ALL_ENTITIES),
    "grouped": dict(
        model="ConvE", group_by_query=True, loss_type="bce", reg_type="l2", **ALL_ENTITIES
    ),
    "pools": dict(model="KDGene", candidates_only=True, group_by_query=True),
    "sampled pools": dict(model="DistMult", candidates_only=True, loss_type="margin"),
    "members": dict(model="ComplEx", members=2, group_by_query=True, reg_type="n3", **ALL_ENTITIES),
    "shared": dict(model="ComplEx", objective="shared", num_shared=2, reg_type="n3"),
}


@cache
def load_graph(kind):
    return kgenb.load_run(Path(__file__).parent / "format_1/finished" / kind).graph


def create_trainer(case, use_triton, triple_count=20, **overrides):
    options = COMMON_SETTINGS | CASES[case] | overrides
    graph = load_graph("KDGene" if "pools" in case else "HyNT" if case == "HyNT" else "DistMult")
    graph = graph if case == "HyNT" else replace(graph, train=graph.train[:triple_count])
    settings = resolve(graph.size, **options).replace(
        cuda_graphs=True, num_neg=6, init_function="normal", init_scale=0.3
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kgenb.models.scoring.is_triton_device", lambda device: use_triton)
        return assemble(graph, settings)[0]


@contextmanager
def record_step():
    """Record PyTorch's operations and Triton's kernel launches, in order."""
    from triton.runtime.interpreter import InterpretedFunction

    run = InterpretedFunction.run

    def record_launch(kernel, *arguments, **options):
        argument_shapes = [x.shape if torch.is_tensor(x) else x for x in arguments]
        recorder.operations.append(f"launch {kernel.fn.__name__} {argument_shapes} {options}")
        with _disable_current_modes():
            return run(kernel, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch, OperationRecorder(torch.device("cpu")) as recorder:
        patch.setattr(InterpretedFunction, "run", record_launch)
        yield recorder


@needs_interpreter
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=[pytest.mark.slow] * (case in ("Transformer", "RGCN")))
        for case in CASES
    ],
)
def test_step_has_same_operations_in_every_epoch_and_matches_cpu(case, monkeypatch):
    monkeypatch.setattr("kgenb.models.conve.project_by_channel", project_all_channels)
    monkeypatch.setattr(
        "kgenb.training.softmax.Softmax._get_buffer", lambda _, q, n: q.new_empty(len(q), n)
    )
    trainer_under_test, reference = create_trainer(case, True), create_trainer(case, False)
    initial = {name: tensor.clone() for name, tensor in reference.model.state_dict().items()}
    stream, cpu, recorded = Stream("forward", 42), trainer_under_test.device, []
    for epoch, examples in [(0, np.array([0, 1])), (40, np.array([5, 3])), (7, np.array([2, 8]))]:
        plans, position = (trainer_under_test.plan_step(examples, epoch, 1),), 10 * epoch
        if epoch == 0:
            keys, packed = EagerKeys(stream, position, cpu), PackedPlan(plans, cpu)
            packed.upload(flatten_plan(plans)[0])
            trainer_under_test.run_chunk(packed.tensors, keys, position)
            packed = PackedPlan((plans, derive_keys(stream, keys.sites, 0)), cpu)
        else:  # as in a graph: through one buffer
            packed.upload([*flatten_plan(plans)[0], derive_keys(stream, keys.sites, position)])
            buffered = BufferedKeys(packed.tensors[1], keys.sites, position)
            with record_step() as recorder:
                trainer_under_test.run_chunk(packed.tensors[0], buffered, position)
            assert not recorder.host_operations
            recorded.append(recorder.operations)
        runner = reference.backend.runner(reference.run_chunk, stream, cpu, False)
        runner.launch((reference.plan_step(examples, epoch, 1),), position)

    assert recorded[0] == recorded[1] and "launch _update_weights" in str(recorded[0])
    changes = [
        {name: tensor - initial[name] for name, tensor in trainer.model.state_dict().items()}
        for trainer in (trainer_under_test, reference)
    ]
    assert changes[1]["entities"].abs().max() > 1e-4
    torch.testing.assert_close(*changes, rtol=1e-2, atol=5e-6)


@needs_interpreter
@pytest.mark.parametrize("case", ["DistMult", pytest.param("members", marks=pytest.mark.slow)])
def test_replayed_chunks_are_bit_identical_to_eager_chunks(case, monkeypatch):
    graphs, results = install_fake_cuda(monkeypatch), []
    monkeypatch.setattr(CudaRunner, "max_chunk_size", 2)
    for capture in (False, True):
        trainer = create_trainer(case, True, triple_count=5, max_epochs=4, optimizer="adam")
        trainer.capture, trainer.validate = capture, lambda: 0.5
        list(trainer.iter_steps())
        results.append(
            (trainer.get_state_tensors(), [row["loss"] for row in trainer.progress.history])
        )
        assert len(graphs) == 2 * capture  # one for whole chunks, and one for an epoch's last
    assert all(graph.replay_count >= 3 for graph in graphs)
    torch.testing.assert_close(*results, rtol=0, atol=0)


@needs_interpreter
def test_recorder_detects_changed_scalar_argument():
    trainer, recorded = create_trainer("DistMult", True), []
    for epoch, rate in [(1, 0.2), (2, 0.3)]:
        run_step = prepare_trial_step(trainer, epoch)
        trainer.objective.engine.settings = trainer.settings.replace(dropout_entity=rate)
        with record_step() as recorder:
            run_step()
        recorded.append(recorder.operations)
    assert recorded[0] != recorded[1]


def test_every_kernel_compiles_for_sm_90_without_float_atomics(tmp_path):
    script = Path(__file__).with_name("compile_kernels.py")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    kernel_names = subprocess.check_output([sys.executable, script], env=environment, text=True)
    source = "".join(p.read_text("utf-8") for p in Path(kgenb.__file__).parent.rglob("triton_*.py"))
    assert set(kernel_names.split()) == set(re.findall(r"launch_kernel\(\s*(_\w+)", source)) | {
        "_drop"
    }
