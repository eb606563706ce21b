"""The Python module, in a folder with module.ptx and the module.cubin of `ptxas -v`."""

import multiprocessing
import os
import unittest
from pathlib import Path

import ptxfarm

PTX = Path("module.ptx").read_text()
CUBIN = Path("module.cubin").read_bytes()


def compile_verbosely(ptx: str | bytes) -> ptxfarm.Compiled:
    return ptxfarm.compile(ptx, "sm_90", options=["-v"])


class ModuleTest(unittest.TestCase):
    def test_forked_workers_reuse_what_the_parent_compiled(self) -> None:
        first = compile_verbosely(PTX)
        self.assertEqual(first.cubin, CUBIN)
        self.assertIn("entry function 'k1'", first.log)
        self.assertEqual(ptxfarm.Report.__required_keys__, first.report.keys())
        spellings: list[str | bytes] = [PTX, PTX.encode() + b"\0"]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            for again in pool.map(compile_verbosely, spellings):
                self.assertEqual((again.cubin, again.report["route"]), (CUBIN, "hit"))

    def test_errors_have_types(self) -> None:
        with self.assertRaisesRegex(ptxfarm.RejectedError, "line 11; error"):
            ptxfarm.compile(PTX.replace("add.u32", "frob.u32"), "sm_90")
        with self.assertRaisesRegex(ValueError, "write it like sm_90"):
            ptxfarm.compile(PTX, "hopper")
        with self.assertRaisesRegex(ValueError, "--frobnicate"):
            ptxfarm.compile(PTX, "sm_90", options=["--frobnicate"])
        with self.assertRaisesRegex(TypeError, "list of words"):
            ptxfarm.compile(PTX, "sm_90", options="-O2 -v")
        with self.assertRaisesRegex(ptxfarm.Error, "CUDA_ERROR_INVALID_CONTEXT"):
            ptxfarm.compile(PTX)
        with self.assertRaisesRegex(ptxfarm.Error, "CUDA_ERROR_INVALID_CONTEXT"):
            ptxfarm.load(PTX)

    def test_the_version_is_the_librarys(self) -> None:
        self.assertEqual(ptxfarm.__version__, os.environ["VERSION"])


if __name__ == "__main__":
    unittest.main()
