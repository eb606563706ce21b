"""Load FILE, then run each KERNEL on 32 words and print those.

    caller.py bindings|module FILE [KERNEL...]

`bindings` loads through NVIDIA's cuda-bindings alone, and `module` through ptxfarm's module.
"""

import ctypes
import sys
from array import array
from pathlib import Path
from typing import Any

from cuda.bindings import driver  # type: ignore[import-not-found]

LANES = 32


def checked(answer: tuple[Any, ...]) -> Any:
    if answer[0] != driver.CUresult.CUDA_SUCCESS:
        sys.exit(f"the driver failed with {answer[0]!r}")
    return answer[-1]


def load(how: str, image: bytes) -> Any:
    if how == "bindings":
        return checked(driver.cuModuleLoadData(image + b"\0"))
    import ptxfarm

    loaded = ptxfarm.load(image)
    print("reason:", loaded.reason)
    return driver.CUmodule(loaded.module)


def run(module: Any, name: str) -> None:
    words = array("I", [lane * 2654435761 % 2**32 for lane in range(LANES)] + [0] * LANES)
    size = len(words) * words.itemsize
    kernel = checked(driver.cuModuleGetFunction(module, name.encode()))
    first = checked(driver.cuMemAlloc(size))
    checked(driver.cuMemcpyHtoD(first, words, size))
    arguments = ((int(first), int(first) + size // 2), (ctypes.c_void_p, ctypes.c_void_p))
    checked(driver.cuLaunchKernel(kernel, 1, 1, 1, LANES, 1, 1, 0, 0, arguments, 0))
    checked(driver.cuMemcpyDtoH(words, first, size))
    print(f"{name}:", *words[:LANES])


def main(how: str, path: str, *kernels: str) -> None:
    checked(driver.cuInit(0))
    device = checked(driver.cuDeviceGet(0))
    checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(device))))
    module = load(how, Path(path).read_bytes())
    for name in kernels:
        run(module, name)


if __name__ == "__main__":
    main(*sys.argv[1:])
