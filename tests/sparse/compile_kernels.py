"""Compiles the kernels for a GPU that need not be there, and prints what was built as JSON.

Triton cannot both interpret and compile in one process, so a test runs this as a program.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from pdnet.sparse import SubmanifoldConv, batch_norm_act
from pdnet.sparse.backends.triton_backend import build_levels
from tests.sparse.helpers import random_coords


def compile_instead_of_launching(capability):
    """Returns a dictionary that fills with the compiled kernels."""
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget('cuda', capability, 32),
        )
    )
    kernels, run = {}, triton.JITFunction.run

    def compile_only(function, *args, warmup, **kwargs):
        kernel = run(function, *args, warmup=True, **kwargs)
        kernels[kernel.hash] = kernel

    triton.JITFunction.run = compile_only
    return kernels


def launch_every_kernel(rows):
    level = build_levels(random_coords(1), 2, 5, lambda name, size: rows)[0]
    x = torch.zeros(rows, 96, dtype=torch.bfloat16, requires_grad=True)
    y = batch_norm_act(SubmanifoldConv(96, 96)(x, level), torch.nn.BatchNorm1d(96), level, x)
    level.down.blocks.pack(y).backward(x.new_zeros(rows, 8 * 96))


if __name__ == '__main__':
    kernels = compile_instead_of_launching(int(sys.argv[1]))
    counts = []
    for rows in (2, 16, 129, 5000):
        launch_every_kernel(rows)
        counts.append(len(kernels))
    built = [
        dict(name=k.name, shared=k.metadata.shared, tensor_cores='mma' in k.asm['ptx'])
        for k in kernels.values()
    ]
    print(json.dumps(dict(counts=counts, kernels=built)))
