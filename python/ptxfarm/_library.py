"""ptxfarm.h, for ctypes."""

import ctypes
import enum
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING


class Status(enum.IntEnum):
    OK = 0
    REJECTED = 1
    BAD_ARGUMENT = 2


class Result(ctypes.Structure):
    _fields_ = (
        ("status", c_int),
        ("error", c_char_p),
        ("cubin", c_void_p),
        ("cubin_size", c_size_t),
        ("log", c_char_p),
        ("report", c_char_p),
        ("module", c_void_p),
    )


if TYPE_CHECKING:
    ResultPointer = ctypes._Pointer[Result]

# The wheel holds the library. A checkout finds it as any program would.
_bundled = Path(__file__).with_name("libptxfarm.so")
library = ctypes.CDLL(str(_bundled) if _bundled.exists() else _bundled.name)

library.ptxfarm_compile.argtypes = (c_char_p, c_size_t, c_char_p, POINTER(c_char_p))
library.ptxfarm_compile.restype = POINTER(Result)
library.ptxfarm_load.argtypes = (c_char_p, c_size_t, POINTER(c_char_p))
library.ptxfarm_load.restype = POINTER(Result)
library.ptxfarm_free.argtypes = (POINTER(Result),)
library.ptxfarm_free.restype = None
library.ptxfarm_version.argtypes = ()
library.ptxfarm_version.restype = c_char_p
