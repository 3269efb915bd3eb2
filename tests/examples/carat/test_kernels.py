"""`carat kernels`, with operands so small and runs so short that no figure means anything."""

import json
import os
import subprocess
from xml.etree import ElementTree

from support import ProgramTest

BRIEFLY = ("kernels", "--device", "cpu", "--seconds", 0, "--rotate", "1M", "-t", 2)
ONE_PRODUCT = (*BRIEFLY, "--isa", "portable", "--shape", "64x256", "--type", "q4_0", "--rows", 3)


class KernelsTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.environment["OMP_WAIT_POLICY"] = "passive"

    def sheets(self, *arguments, code=0):
        return json.loads(self.carat(*arguments, "-o", "json", code=code)[0])

    def test_every_kernel_passes_on_every_instruction_set(self):
        sheets = self.sheets(*BRIEFLY, "--size", "tiny-e", "--rows", "1,20", "-d", "0,100")
        self.assertEqual(sheets[-1]["isa"], "portable")
        for sheet in sheets:
            kernels = {case["kernel"] for case in sheet["cases"]}
            self.assertEqual(kernels, {"product", "attention", "gather", "sampling"})
            for case in sheet["cases"]:
                self.assertLessEqual(case["error"], case["tolerance"], case)
                self.assertEqual("peer_seconds" in case, case["kernel"] == "product")
                least = max(
                    case["bytes"] / sheet["read_gb_per_s"],
                    case["flops"] / sheet.get(f"{case['bound']}_gflop_per_s", float("inf")),
                )
                self.assertAlmostEqual(case["share"], least / 1e9 / case["seconds"])

    def test_experts_and_the_8_bit_cache_pass(self):
        arguments = ("--size", "tiny-moe", "-k", "experts,attention", "--cache-type", "q8_0")
        for sheet in self.sheets(*BRIEFLY, *arguments, "--rows", "1,40", "-d", 100):
            found = {(case["kernel"], case["type"]) for case in sheet["cases"] if case["passed"]}
            self.assertEqual(found, {("experts", "Q4_0"), ("attention", "Q8_0")})

    def test_every_type_passes(self):
        arguments = ("--isa", "auto", "--shape", "64x256", "--type", "all", "--rows", 2)
        (sheet,) = self.sheets(*BRIEFLY, *arguments, "--no-peers")
        self.assertEqual(len({case["type"] for case in sheet["cases"] if case["passed"]}), 22)
        self.assertNotIn("peer", sheet)

    def test_work_is_counted(self):
        (product,) = self.sheets(*ONE_PRODUCT)[0]["cases"]
        self.assertEqual((product["bytes"], product["flops"]), (64 * 8 * 18, 2 * 64 * 256 * 3))
        arguments = ("--isa", "auto", "--shape", "sliding,global", "--rows", 2, "-d", 600)
        sliding, full = self.sheets(*BRIEFLY, *arguments)[0]["cases"]
        self.assertEqual(sliding["shape"], "e2b sliding 8:1x256 @512")
        self.assertEqual((sliding["bytes"], sliding["flops"]), (513 * 1024, 4 * 2048 * 2 * 512))
        self.assertEqual((full["bytes"], full["flops"]), (602 * 2048, 4 * 4096 * (601 + 602)))

    def test_the_table_has_even_columns(self):
        title, _, *table = self.carat(*ONE_PRODUCT)[0].splitlines()
        self.assertRegex(title, r"CPU, portable, 2 threads\. Ceilings: read [\d.]+ GB/s, f32")
        self.assertEqual(len({len(line) for line in table}), 1)
        self.assertRegex(table[2], r"\| product +\| 64x256 +\| Q4_0 +\| +3 \|")

    def test_the_chart_has_a_point_for_the_kernel_and_one_for_its_peer(self):
        chart = ElementTree.fromstring(self.carat(*ONE_PRODUCT, "-o", "svg")[0])
        points = [dot for dot in chart.iterfind(".//{*}circle") if dot.findtext("{*}title")]
        self.assertEqual([dot[0].text.split(", ")[1] for dot in points], ["Q4_0", "Eigen"])
        texts = [text.text for text in chart.iterfind(".//{*}text")]
        self.assertRegex(points[0][0].text, r"\d+% of the (read|int8) roof$")
        for number, dot in enumerate(points, 1):
            self.assertIn(str(number), texts)
            self.assertIn(f"{number}: {dot[0].text}", texts)
            self.assertTrue(0 < float(dot.get("cx")) < float(chart.get("width")))
            self.assertTrue(0 < float(dot.get("cy")) < float(chart.get("height")))

    def test_a_failed_check_is_reported_and_not_timed(self):
        out, err = self.carat(*ONE_PRODUCT, "--tolerance", 0, code=1)
        self.assertIn("FAILED", out)
        self.assertIn("1 of 1 checks against the reference failed", err)
        (case,) = self.sheets(*ONE_PRODUCT, "--tolerance", 0, code=1)[0]["cases"]
        self.assertFalse(case["passed"] or "seconds" in case)

    def test_bad_filters_say_what_is_expected(self):
        for arguments, message in {
            ("-k", "softmax"): "expected one of product, attention, gather, sampling",
            ("--size", "7b"): "expected one of e2b, e4b",
            ("--shape", "wide"): "expected one of qkv, output",
            ("--shape", "64x100"): "expected multiples of 32",
            ("--type", "IQ1_S"): "expected one of F32, F16",
            ("--cache-type", "q4_0"): "expected one of F16, Q8_0",
            ("-k", "experts"): "only 26b has experts",
            ("--rows", 0): "from 1 to 4096",
            ("-d", 10**6): "from 0 to 262144",
            ("--rotate", "99G"): "16G at most",
            ("-k", "gather", "--shape", "up"): "no case passes",
            ("--shape", "64x32", "--type", "Q6_K"): "no case passes",
            ("--device", "cpu", "--gpu-isa", "mma"): "contradicts",
        }.items():
            self.assertIn(message, self.refused("kernels", *arguments, code=2))
        self.assertRegex(self.refused("kernels", "--isa", "mmx"), 'portable\\), found "mmx"')

    def test_a_missing_gpu_is_an_error_only_if_it_was_asked_for(self):
        self.environment["CUDA_VISIBLE_DEVICES"] = ""
        self.assertRegex(self.refused("kernels", "--device", "cuda"), "CUDA|NVIDIA")
        _, err = self.carat("kernels", *BRIEFLY[3:], "--size", "tiny-e", "-k", "sampling")
        self.assertIn("leaving out the GPU", err)

    def test_no_wide_instruction_can_reach_other_code(self):
        """The linker keeps one copy of an inline function, so each must be of one set alone."""
        for path in os.environ["WIDE_OBJECTS"].split(":"):
            command = [os.environ["NM"], "--demangle", "--defined-only", path]
            for line in subprocess.check_output(command, text=True).splitlines():
                _, kind, name = line.split(" ", 2)
                self.assertNotIn("_GLOBAL__sub_I", name)
                if kind in "TW":
                    self.assertRegex(name, r"Eigen_avx|avx\w+_eigen|__clang_call_terminate")
