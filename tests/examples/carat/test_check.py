"""carat check and carat perplexity. check_test.cpp plants the faults."""

import array
import json
import math
import re
import statistics

from support import ProgramTest, synthesised, twin

TEXT = "".join(
    f"What is {n} + {n * n % 71}?\n{n} + {n * n % 71} = {n + n * n % 71}.\n" for n in range(40)
)
Q8_CACHE = ("-ctk", "q8_0", "-ctv", "q8_0")


class CheckTest(ProgramTest):
    def test_the_demo_model_passes_on_every_kernel_family(self):
        report = json.loads(self.carat("check", "-m", "demo", "-t", 1, "-o", "json")[0])
        self.assertTrue(report["passed"])
        self.assertGreater(report["tokens"], 128 + 64)
        self.assertEqual(report["tensor_types"]["Q6_K"], 2)
        self.assertEqual(len(report["model"]["sha256"]), 64)
        self.assertIn("portable", report["kernels"][-1]["backend"])
        for family in report["kernels"]:
            for phase in (family["prefill"], family["decode"]):
                self.assertIsNone(phase["first_departure"])
                self.assertEqual(len(phase["layers"]), 8 + 1)
                self.assertLess(phase["kl"], 0.01)
                self.assertGreater(phase["top1"], 0.8)

    def test_the_table_has_a_row_for_each_phase_of_the_named_kernels(self):
        text = self.write("text", TEXT.encode())
        flags = ["--device", "cpu", "--isa", "portable", "-t", 1, "-f", text]
        out = self.carat("check", "-m", twin("tiny-moe"), *flags)[0]
        rows = re.findall(r"^\| (CPU[^|]*?) +\| (\w+) +\| (\w+)", out, re.MULTILINE)
        name = "CPU, portable, 1 thread"
        self.assertEqual(rows, [(name, "prefill", "ok"), (name, "decode", "ok")])

    def test_the_limits_allow_for_an_8_bit_cache(self):
        model = synthesised("floats.gguf", "tiny-dense", "--types", "F32")
        out = self.carat("check", "-m", model, *Q8_CACHE, "-t", 1, "-o", "json")[0]
        report = json.loads(out)
        self.assertEqual((report["cache_type"], report["passed"]), ("q8_0", True))
        self.assertGreater(report["kernels"][0]["decode"]["logit_error"], 0.003)

    def test_bad_input_is_refused(self):
        short = self.write("short", b"Hello")
        self.assertIn("at least 196 tokens", self.refused("check", "-m", "demo", "-f", short))
        self.assertIn("mmx", self.refused("check", "-m", "demo", "--isa", "mmx"))
        self.assertIn("GGUF", self.refused("check", "-m", short))


class PerplexityTest(ProgramTest):
    def perplexity(self, model, text, *flags):
        path = self.write("text", text)
        return self.carat("perplexity", "-m", model, "-f", path, "-t", 1, *flags)[0]

    def log_probabilities(self, model, ids):
        path = self.write("ids", " ".join(map(str, ids)).encode())
        self.carat("logits", "-m", model, "--ids", path, "--out", "logits", "-t", 1)
        logits = array.array("f", (self.folder / "logits").read_bytes())
        rows = [logits[at : at + 2048] for at in range(0, len(logits), 2048)]
        totals = [math.log(sum(map(math.exp, row))) for row in rows]
        return [[x - total for x in row] for row, total in zip(rows, totals, strict=True)]

    def test_a_file_against_itself_shows_what_an_8_bit_cache_loses(self):
        model = synthesised("a.gguf", "tiny-e", "--types", "F32")
        flags = ["-c", 64, "--chunks", 2, "--against", model]
        outputs = [self.perplexity(model, TEXT.encode(), *flags, *more) for more in ((), Q8_CACHE)]
        same, quantised = (float(re.search(r"KL divergence: (\S+)", out)[1]) for out in outputs)
        self.assertEqual(same, 0)
        self.assertTrue(0 < quantised < 0.01, quantised)

    def test_the_second_half_of_each_chunk_is_scored_and_compared(self):
        model = synthesised("a.gguf", "tiny-e", "--types", "F32")
        base = synthesised("b.gguf", "tiny-e", "--types", "F32", "--seed", "1")
        ids = [2, *map(int, self.carat("tokenize", "-m", model, stdin=TEXT.encode())[0].split())]
        losses, divergences = [], []
        for start in (0, 32):
            chunk = [2, *ids[start + 1 : start + 32]]
            ours, theirs = (self.log_probabilities(path, chunk) for path in (model, base))
            for at in range(16, 31):
                losses.append(-ours[at][chunk[at + 1]])
                pairs = zip(theirs[at], ours[at], strict=True)
                divergences.append(sum(math.exp(p) * (p - q) for p, q in pairs))

        out = self.perplexity(
            model, TEXT.encode(), "-c", 32, "--chunks", 2, "-b", 7, "--against", base
        )
        value, error = map(
            float, re.search(r"Final estimate: PPL = (\S+) \+/- (\S+)", out).groups()
        )
        self.assertAlmostEqual(math.log(value), statistics.mean(losses), delta=0.01)
        self.assertAlmostEqual(error / value, statistics.stdev(losses) / math.sqrt(30), delta=0.003)
        kl = float(re.search(r"KL divergence: (\S+)", out)[1])
        self.assertAlmostEqual(kl, statistics.mean(divergences), delta=0.01)

    def test_a_model_agrees_with_itself(self):
        out = self.perplexity("demo", TEXT.encode(), "-c", 64, "--chunks", 2, "--against", "demo")
        self.assertIn("KL divergence: 0.000000", out)
        self.assertIn("Top-1 agreement: 100.000", out)

    def test_a_text_saved_on_windows_scores_the_same(self):
        windows = TEXT.replace("\n", "\r\n").encode("utf-16")
        flags = ["-c", 64, "--chunks", 2]
        clean = self.perplexity("demo", TEXT.encode(), *flags)
        self.assertEqual(self.perplexity("demo", windows, *flags), clean)

    def test_bad_input_is_refused(self):
        command = ["perplexity", "-m", "demo", "-f", self.write("text", TEXT.encode())]
        self.assertIn("at least 2048 tokens", self.refused(*command, "-c", 1024))
        self.assertIn("at least 8", self.refused(*command, "-c", 2))
        self.assertIn("another vocabulary", self.refused(*command, "-c", 64, "--against", twin()))
        self.assertIn("--file", self.refused("perplexity", "-m", "demo", code=2))
