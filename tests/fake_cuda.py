"""CUDA graphs on a CPU: a capture changes no tensor, and a replay skips the step's Python code."""

from contextlib import nullcontext
from functools import partial
from itertools import count
from unittest.mock import MagicMock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from kgenb.training.cuda_runner import PackedPlan


class FakeGraph(TorchDispatchMode):
    """Records operations and kernel launches with their tensors, and repeats them in place."""

    capturing = None

    def __init__(self):
        super().__init__()
        self.calls, self.snapshots, self.replay_count = [], {}, 0

    def record_call(self, function, arguments, options):
        for tensor in filter(torch.is_tensor, tree_leaves((arguments, options))):
            storage = tensor.untyped_storage()
            self.snapshots.setdefault(storage.data_ptr(), (storage, storage.clone()))
        result = function(*arguments, **options)
        # Detaching keeps the memory, and does not change autograd's reference counts.
        detached_arguments = [x.detach() if torch.is_tensor(x) else x for x in arguments]
        outputs = [x.detach() for x in tree_leaves(result) if torch.is_tensor(x)]
        self.calls.append((partial(function, *detached_arguments, **options), outputs))
        return result

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        return self.record_call(function, arguments, options or {})

    def capture_begin(self, pool, capture_error_mode):
        FakeGraph.capturing = self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        FakeGraph.capturing = None
        for storage, snapshot in self.snapshots.values():
            storage.copy_(snapshot)

    @torch.no_grad()
    def replay(self):
        self.replay_count += 1
        for call, outputs in self.calls:
            results = filter(torch.is_tensor, tree_leaves(call()))
            for output, result in zip(outputs, results, strict=True):
                if output.data_ptr() != result.data_ptr():
                    output.copy_(result)


def install_fake_cuda(monkeypatch):
    """Let `CudaRunner` run in Triton's interpreter. Return the list of captured graphs."""
    from triton.runtime.interpreter import InterpretedFunction

    graphs, handles, launch, original_init = (
        [],
        count(1),
        InterpretedFunction.run,
        PackedPlan.__init__,
    )

    def launch_or_record(kernel, *arguments, **options):
        if FakeGraph.capturing is None:
            return launch(kernel, *arguments, **options)
        with _disable_current_modes():
            return FakeGraph.capturing.record_call(partial(launch, kernel), arguments, options)

    def init_with_zeros(
        self, plan, device
    ):  # this capture does execute, so its ids must be in range
        original_init(self, plan, device)
        self._buffer.zero_()

    monkeypatch.setattr(InterpretedFunction, "run", launch_or_record)
    monkeypatch.setattr(PackedPlan, "__init__", init_with_zeros)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graphs.append(FakeGraph()) or graphs[-1])
    monkeypatch.setattr(torch.cuda, "Stream", lambda *_: MagicMock(cuda_stream=next(handles)))
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    for name in (
        "Event",
        "graph_pool_handle",
        "current_stream",
        "get_sync_debug_mode",
        "set_sync_debug_mode",
    ):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    return graphs
