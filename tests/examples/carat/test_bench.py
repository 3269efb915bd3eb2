"""carat bench --ladder, --sweep, --peer and --image-tokens. Nothing here depends on a speed."""

import hashlib
import json
import signal
import statistics
import sys
from pathlib import Path

from support import CARAT, ProgramTest, mmproj, synthesised, twin


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


class ComparisonTest(ProgramTest):
    def check_cpu_arm(self, arm):
        engine, memory = arm["engine"], arm["memory"]
        self.assertRegex(engine["backend"], r"^CPU, .*, 1 thread$")
        self.assertEqual((engine["threads"], engine["gpu_layers"]), (1, 0))
        self.assertIsNone(memory["device"])
        if sys.platform == "linux":
            self.assertEqual(engine["gpu_libraries"], [])
            self.assertGreater(memory["resident"], 1 << 20)


class LadderTest(ComparisonTest):
    def ladder(self, options):
        return "bench", "--twin-dir", ".", "--device", "cpu", "-t", 1, *options.split()

    def test_every_rung_runs_and_the_twins_go(self):
        out, err = self.carat(*self.ladder("--ladder tiny-e -p 4 -n 12 -r 2 --draft 2 -o json"))
        self.assertRegex(err, r"writing [\d.]+ MiB of twins")
        self.assertEqual(list(self.folder.iterdir()), [])
        report = json.loads(out)
        rungs = report["rungs"]
        self.assertEqual([r["twin"] for r in rungs], ["BF16"] * 4 + ["Q6_K", "qat", "qat"])
        self.assertEqual(report["twins"]["qat"]["sha256"], sha256(twin()))
        six_bits = synthesised("twin.gguf", "tiny-e", "--types", "Q6_K")
        self.assertEqual(report["twins"]["Q6_K"]["sha256"], sha256(six_bits))
        for rung in rungs:
            self.check_cpu_arm(rung)
            seconds = statistics.median(rung["seconds"]["samples"])
            self.assertAlmostEqual(rung["speedup"], rungs[0]["seconds"]["median"] / seconds)

        self.assertLess(rungs[3]["full_cache_bytes"], rungs[2]["full_cache_bytes"])
        self.assertIn("memory", rungs[3]["buys"])
        self.assertEqual([r["accepted_tokens"] > 0 for r in rungs], [False] * 6 + [True])
        self.assertEqual(rungs[-1]["simulated_acceptance"], 0.7)

    def test_the_table_says_what_is_simulated_and_what_ran(self):
        out = self.carat(*self.ladder("--ladder tiny-moe -p 2 -n 3 -r 1 --accept 0.5"))[0]
        self.assertEqual(out.count("\n| "), 9)
        for words in ("random weights", "simulated at 0.5", "commit", "SHA-256", "1 thread"):
            self.assertIn(words, out)

    def test_a_signal_removes_the_twins(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            process = self.start(*self.ladder("--ladder tiny-e -n 4000"))
            self.assertIn(b"writing", process.stderr.readline())
            process.send_signal(number)
            self.assertIn("interrupted", self.finish(process, code=1)[1])
            self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_failure_is_told_and_leaves_nothing(self):
        self.assertIn("mmx", self.refused(*self.ladder("--ladder --isa mmx")))
        self.assertIn("64", self.refused(*self.ladder("--ladder -c 64")))
        self.assertIn("absent", self.refused("bench", "--ladder", "--twin-dir", "absent"))
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_bad_usage_names_the_fault(self):
        for options, fault in [
            ("--ladder e3b", "12b"),
            ("--ladder -m e2b", "--model"),
            ("--ladder -n 4,8", "one value"),
            ("--sweep -p 0", "above 0"),
            ("--sweep --ladder", "--ladder"),
            ("--peer a --streams 2", "--streams"),
            ("--peer-flags a", "must follow"),
            ("-md demo", "need --accept"),
            ("--draft 3", "need --accept"),
            ("-b 512,32768", "16384"),
            ("--accept 0.5", "--model-draft"),
            ("--ladder tiny-e --draft off", "need drafts"),
        ]:
            with self.subTest(options):
                self.assertIn(fault, self.refused("bench", *options.split(), code=2))


class PictureTest(ProgramTest):
    def test_a_clip_takes_25_tokens_a_second(self):
        def prompt_tokens(seconds):
            flags = "--mmproj", mmproj(), "--audio-seconds", seconds, "-o", "json"
            return json.loads(self.carat("bench", "-m", twin(), "-r", 1, *flags)[0])["n_prompt"]

        self.assertEqual(prompt_tokens(3) - prompt_tokens(1), 50)

    def test_a_picture_fills_its_budget(self):
        bench = "bench", "-m", twin(), "-t", 1, "-r", 2, "--image-tokens", 70
        report = json.loads(self.carat(*bench, "--mmproj", mmproj(), "-o", "json")[0])
        self.assertEqual((report["width"], report["height"]), (480, 336))
        self.assertIn(report["n_prompt"], range(73, 120))
        self.assertEqual(len(report["seconds"]["samples"]), 2)
        self.assertIn("| 480 x 336 |", self.carat(*bench, "--mmproj", mmproj())[0])
        self.assertIn("mmproj", self.refused(*bench))


class TurnsTest(ComparisonTest):
    def setUp(self):
        super().setUp()
        self.environment["CUDA_VISIBLE_DEVICES"] = "-1"
        self.bench = "bench", "-m", twin(), "-t", 1

    def peer(self, flags="", is_ik=False):
        """Its path would not survive a shell."""
        lines = [
            f"#!{sys.executable} -IBS",
            f"import sys; sys.path.append({str(Path(__file__).parent)!r})",
            f"import mock_peer; mock_peer.main({is_ik})",
        ]
        path = self.write(f"a peer; {is_ik}", "\n".join(lines).encode())
        path.chmod(0o700)
        return "--peer", path, "--peer-flags", flags

    def test_without_a_gpu_the_sweep_has_one_arm(self):
        out, err = self.carat(*self.bench, "--sweep", "-p", "4,8", "-n", "2,3", "-o", "json")
        self.assertEqual(err.count("using the CPU"), 1)
        report = json.loads(out)
        self.assertEqual(report["order"], ["carat CPU"] * 3)
        self.check_cpu_arm(report["arms"]["carat CPU"])
        self.assertEqual(report["model"]["sha256"], sha256(twin()))
        self.assertRegex(report["program"]["commit"], r"^([0-9a-f]{12,}(-dirty)?|unknown)$")
        if sys.platform == "linux":
            self.assertEqual(report["program"]["executable"]["sha256"], sha256(CARAT))
        names = ["pp4", "tg2 @ d4", "tg3 @ d4", "pp8", "tg2 @ d8", "tg3 @ d8"]
        self.assertEqual([test["test"] for test in report["tests"]], names)
        for test in report["tests"]:
            rates = test["rates"]["carat CPU"]
            low, middle, high = sorted(rates["samples"])
            self.assertEqual((rates["median"], rates["spread"]), (middle, (high - low) / middle))

    def test_both_kinds_of_peer_alternate_with_carat(self):
        peers = *self.peer("--log calls"), *self.peer("-rtr 1", is_ik=True)
        options = "--sweep", "-p", "4,8", "-n", "2,3", "-r", 2, "-o", "json"
        report = json.loads(self.carat(*self.bench, *options, *peers)[0])
        arms = ["carat CPU", "peer 1 CPU", "peer 2 CPU"]
        self.assertEqual(report["order"], arms + arms[::-1])
        for test in report["tests"]:
            rate = (test["n_prompt"] + test["n_gen"] + test["n_depth"]) / 8
            for peer in arms[1:]:
                self.assertEqual(test["rates"][peer]["samples"], [rate, rate])
                ratio = test["rates"]["carat CPU"]["median"] / rate
                self.assertAlmostEqual(test["ratios"][f"carat CPU / {peer}"], ratio)

        self.assertEqual(report["arms"]["peer 2 CPU"]["engine"]["command"][-2:], ["-rtr", "1"])
        visible_gpus, *words = json.loads((self.folder / "calls").read_text().splitlines()[0])
        self.assertEqual(visible_gpus, "")
        self.assertIn("-fa 1 -t 1 -ngl 0 --log calls", " ".join(words))

    def test_plain_bench_keeps_its_fields_beside_a_peer(self):
        options = *self.bench, "-p", 16, "-n", 4, "-r", 2
        alone = json.loads(self.carat(*options, "-o", "json")[0])
        beside = json.loads(self.carat(*options, "-o", "json", *self.peer())[0])
        for one, other, rate in zip(alone, beside, (2, 0.5), strict=True):
            for key in one.keys() - {"avg_ts", "stddev_ts", "samples_ts"}:
                self.assertEqual(one[key], other[key], key)
            self.assertEqual(other["samples_ts"], other["rates"]["carat CPU"]["samples"])
            self.assertEqual(other["rates"]["peer CPU"]["median"], rate)

        table = self.carat(*options, *self.peer())[0]
        self.assertRegex(
            table, r"carat CPU / peer CPU \|\n.*\n\| pp16 .* 2.00 \(0%\) \| +[\d.]+ \|"
        )
        self.assertIn("--all-layers", table)
        self.assertIn('["warning: debug build"]', table)

    def test_a_peer_that_fails_is_named(self):
        for peer, fault in [
            (("--peer", "./absent"), "./absent exited with 127: No such file"),
            (self.peer("--fail"), r"exited with 1: failed to load \x1b[2Jmodel"),
            (self.peer("--babble"), "did not print llama-bench's JSON"),
            (self.peer("--idle"), "gave no rate for pp4"),
            ((*self.peer(is_ik=True), "-d", 8), "cannot time a prompt at a depth"),
        ]:
            with self.subTest(fault):
                self.assertIn(fault, self.refused(*self.bench, "-p", 4, "-n", 0, *peer))
