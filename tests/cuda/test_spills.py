"""Reads the compiler's report on the tiled matmul for the GeForce architectures, which no test can
run on. A spill to local memory in its loop would cost much of its speed."""

import os
import re
import shutil
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ARCHITECTURES = ("sm_75", "sm_86", "sm_120")
QUANTISED_FORMATS = 19
KERNEL = re.compile(r"properties for \S*(tiled_matmul_kernel\S*)\s+(\d+) bytes stack frame")


def stack_frames(architecture):
    command = [
        *("nvcc", "-std=c++20", "-O3", "--fmad=false", "--expt-relaxed-constexpr"),
        *("-I.", "-Igguf/include", f"-arch={architecture}", "-Xptxas=-v", "-cubin"),
        *("cuda/launch_tiled_matmul.cu", "-o", os.devnull),
    ]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    return {name: int(size) for name, size in KERNEL.findall(report)}


@unittest.skipUnless(shutil.which("nvcc"), "there is no CUDA toolkit")
class SpillTest(unittest.TestCase):
    def test_no_tiled_matmul_spills(self):
        known = subprocess.check_output(["nvcc", "--list-gpu-code"], text=True).split()
        chosen = [name for name in ARCHITECTURES if name in known]
        with ThreadPoolExecutor() as pool:
            for architecture, frames in zip(chosen, pool.map(stack_frames, chosen), strict=True):
                with self.subTest(architecture):
                    self.assertEqual(len(frames), 2 * QUANTISED_FORMATS)
                    self.assertEqual({name: size for name, size in frames.items() if size}, {})


if __name__ == "__main__":
    unittest.main()
