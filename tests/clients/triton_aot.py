"""Compile one Triton kernel ahead of time, into out/, for a GPU of each bundled ptxas."""

from pathlib import Path

import triton  # type: ignore[import-not-found]
import triton.language as tl  # type: ignore[import-not-found]
from triton.backends.compiler import GPUTarget  # type: ignore[import-not-found]


def increment(data: tl.tensor) -> None:
    """Add one to 128 numbers."""
    places = data + tl.arange(0, 128)
    tl.store(places, tl.load(places) + 1)


source = triton.compiler.ASTSource(triton.jit(increment), {"data": "*fp32"})
for capability in (80, 90, 100):
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32))
    Path(f"out/sm_{capability}.cubin").write_bytes(kernel.asm["cubin"])
