"""Compile every variant of every Triton kernel for an H100, with no GPU, and print their names."""

import re
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from kgenb.backends import gpu_masks, triton_backend
from kgenb.backends.masks import KEEP_ALL, make_dropout_mask
from kgenb.backends.similarities import Similarity
from kgenb.data.graph import Queries
from kgenb.data.known_answers import KnownAnswerIndex
from kgenb.data.loading import load
from kgenb.models.rgcn import Edges
from kgenb.training.triton_negatives import TritonSampler
from kgenb.training.triton_optimiser import TritonOptimiser


def replace_launch_with_compile():
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    triton.runtime.driver.set_active(driver)
    run = triton.JITFunction.run

    def compile_kernel(kernel, *arguments, **options):
        compiled = run(kernel, *arguments, **options | {"warmup": True})
        assert "enable_fp_fusion" in options
        assert not re.search(r"\b(atom|red)\.\S*f(16|32|64)", compiled.asm["ptx"]), compiled.name
        print(compiled.name)

    triton.JITFunction.run = compile_kernel


def call_every_kernel():
    mask, table = (
        make_dropout_mask(torch.tensor([1]), 0.2),
        torch.nn.Parameter(torch.ones(5000, 128)),
    )
    optimisers = [
        TritonOptimiser(torch.nn.ParameterList([table]), rule)
        for rule in ("sgd", "adagrad", "adam")
    ]
    for optimiser in optimisers:
        optimiser.step(torch.zeros(2, dtype=torch.float64))
    for count in (512, 4096):
        triton_backend.gather_rows(table, torch.arange(count), mask).sum().backward()
    for similarity in Similarity:
        queries = torch.ones(2048, 128, requires_grad=True)
        ids = torch.zeros(2048, 20, dtype=torch.int32)
        triton_backend.compute_pair_sums(similarity, queries, table, ids, mask).sum().backward()
    triton_backend.compute_pair_sums(Similarity.L1, queries[:8], table, None, KEEP_ALL)
    triton_backend.compute_pair_sums(
        Similarity.DOT, queries[:8], table, ids[:8], mask
    ).sum().backward()
    gpu_masks.apply_dropout(table, make_dropout_mask(2**62, 0.2))
    edges = Edges(load("nations"), both_directions=False)
    triton_backend.sum_neighbours(table[:14], torch.ones(55), edges).sum().backward()
    one_query = Queries(*np.zeros((3, 1), np.int64))
    sampler = TritonSampler(one_query, [KnownAnswerIndex(one_query, 5)], table.device)
    sampler.sample(torch.tensor([0]), mask.key, 500)


if __name__ == "__main__":
    replace_launch_with_compile()
    call_every_kernel()
