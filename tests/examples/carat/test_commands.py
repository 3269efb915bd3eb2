"""The command line, and the commands that have no test file of their own."""

import array
import csv
import json
import re
import statistics

from support import ProgramTest, gguf_with_strings, twin

COMMANDS = ["chat", "pull", "list", "rm", "inspect", "bench", "synth", "tokenize", "logits"]
VOCABULARY = 2048


class UsageTest(ProgramTest):
    def test_help_and_version_are_results(self):
        overview = self.carat("--help")[0]
        for command in COMMANDS:
            self.assertIn(command, overview)
            self.assertIn(f"carat {command} [OPTIONS]", self.carat(command, "-h")[0])
        self.assertRegex(self.carat("--version")[0], r"^carat \d+\.\d+\.\d+\n$")

    def test_bad_usage_exits_with_2_and_names_the_fault(self):
        for arguments, fault in [
            ([], "expected a command"),
            (["caht"], '"caht"'),
            (["chat", "--frob"], "--frob"),
            (["chat", "pull"], "pull"),
            (["chat", "-m"], "--model"),
            (["chat", "-m", "a", "-hf", "b/c"], "excludes"),
            (["chat", "--temp", "nan"], '"nan"'),
            (["chat", "--top-p", "1.5"], "from 0 to 1"),
            (["chat", "-n", ""], "--n-predict"),
            (["chat", "-t", "99999999999"], "--threads"),
            (["chat", "--device", "tpu"], "tpu"),
            (["chat", "--draft", "8"], "auto, off or a whole number up to 7"),
            (["serve", "--image-tokens", "100"], "70, 140, 280, 560, 1120"),
            (["inspect", "--mmproj", "a", "--no-mmproj"], "excludes"),
            (["chat", "-ctk", "q8_0"], "-ctk q8_0 -ctv q8_0"),
            (["chat", "-ctk", "f16", "-ctv", "q8_0"], "share a type"),
            (["chat", "-ctk", "q4_0", "-ctv", "q4_0"], "q8_0"),
            (["chat", "--no-op-offload", "--op-offload-batch", "64"], "excludes"),
            (["chat", "--vram", "4"], "1450M or 3.5G"),
            (["chat", "--vram", "-1G"], "1450M or 3.5G"),
            (["bench", "-p", "8,x"], '"x"'),
            (["bench", "-p", "0", "-n", "0"], "nothing to time"),
            (["bench", "-r", "0"], "--repetitions"),
            (["logits", "--ids", "a"], "--out"),
            (["synth", "e3b", "a"], "e2b"),
        ]:
            with self.subTest(arguments):
                self.assertIn(fault, self.refused(*arguments, code=2))

    def test_a_failure_exits_with_1_and_names_the_cause(self):
        for arguments, cause in [
            (["-m", "absent.gguf"], "absent.gguf"),
            (["-m", "bell\a.gguf"], r"bell\x07.gguf"),
            (["-m", "owner/name"], "use -hf"),
            (["-m", twin(), "--isa", "mmx"], "mmx"),
        ]:
            self.assertIn(cause, self.refused("chat", "-p", "hi", *arguments))

    def test_a_value_may_look_like_a_flag(self):
        for text in ("-hf", "-sys", "--help", "[a,b]"):
            expected = self.carat("tokenize", "-m", twin(), stdin=text.encode())
            self.assertEqual(self.carat("tokenize", "-p", text, "-m", twin()), expected)

    def test_a_full_disk_is_a_failure(self):
        with open("/dev/full", "wb") as full:
            process = self.start("inspect", "-m", twin(), stdout=full)
            self.assertIn(b"No space left", process.communicate()[1])
        self.assertEqual(process.returncode, 1)


class TokenizeTest(ProgramTest):
    def ids(self, data):
        out = self.carat("tokenize", "-m", twin(), "-f", self.write("text", data))[0]
        self.assertRegex(out, r"^(\d+( \d+)*)?\n$")
        return [int(word) for word in out.split()]

    def test_adds_no_bos_and_keeps_markers_as_text(self):
        self.assertEqual(self.ids(b""), [])
        ids = self.ids(b"<bos><turn|>")
        self.assertGreater(len(ids), 2)
        self.assertFalse({2, 106} & set(ids))

    def test_takes_the_bytes_as_they_are(self):
        self.assertNotEqual(self.ids(b"a\r\n"), self.ids(b"a\n"))
        self.assertNotEqual(self.ids(b"a\n"), self.ids(b"a"))

    def test_refuses_what_it_cannot_read(self):
        for name, cause in [("absent", "No such"), (".", "directory"), ("/dev/zero", "64.0 MiB")]:
            self.assertIn(cause, self.refused("tokenize", "-m", twin(), "-f", name))


class LogitsTest(ProgramTest):
    def rows(self, *options):
        self.write("ids", b"2 600\n700\t800 900\n")
        self.carat("logits", "-m", twin(), "-t", 1, "--ids", "ids", "--out", "out", *options)
        values = array.array("f", (self.folder / "out").read_bytes())
        return [values[at : at + VOCABULARY] for at in range(0, len(values), VOCABULARY)]

    def test_last_keeps_the_final_row_of_each_step(self):
        rows = self.rows("--step", 2)
        self.assertEqual([len(row) for row in rows], [VOCABULARY] * 5)
        self.assertNotEqual(rows[0], rows[1])
        self.assertEqual(self.rows("--step", 2, "--last"), [rows[1], rows[3], rows[4]])

    def test_bad_input_leaves_the_output_alone(self):
        out = self.write("out", b"earlier")
        command = ("logits", "-m", twin(), "-c", 32, "--ids", "ids", "--out")
        for ids, cause in [
            (b"", "no token ids"),
            (b"2 3x", 'word 2: expected a token id from 0 to 2047, found "3x"'),
            (b"2 2048", '"2048"'),
            (b"2 " * 33, "33"),
        ]:
            self.write("ids", ids)
            self.assertIn(cause, self.refused(*command, out))
        self.assertEqual(out.read_bytes(), b"earlier")
        self.write("ids", b"2")
        self.assertIn("would overwrite", self.refused(*command, "ids"))


class BenchTest(ProgramTest):
    def bench(self, options, code=0):
        return self.carat("bench", "-m", twin(), "--device", "cpu", *options.split(), code=code)

    def test_json_has_every_combination(self):
        options = "-p 0,8 -n 5 -d 0,40 --streams 1,3 --step 1,4 -t 1 -r 3 -o json"
        tests = json.loads(self.bench(options)[0])
        keys = ("n_depth", "n_streams", "n_prompt", "n_gen", "n_step")
        kinds = [(8, 0, 1), (0, 5, 1), (0, 5, 4)]
        expected = [(d, s, *kind) for d in (0, 40) for s in (1, 3) for kind in kinds]
        self.assertEqual([tuple(test[key] for key in keys) for test in tests], expected)
        for test in tests:
            self.assertEqual((test["device"], len(test["samples_ts"])), ("cpu", 3))
            self.assertAlmostEqual(test["avg_ts"], statistics.mean(test["samples_ts"]))
            self.assertAlmostEqual(test["stddev_ts"], statistics.stdev(test["samples_ts"]))

    def test_the_table_says_what_ran(self):
        rows = self.bench("-p 8 -n 0 -t 1,2 -b 16 -r 1 --isa portable --all-layers")[0].splitlines()
        self.assertEqual(len(rows), 4)
        for threads, row in enumerate(rows[2:], 1):
            self.assertRegex(row, rf"portable.*{threads} thread.* 16 \|.*pp8, all layers \|.* ± 0")

    def test_csv_has_a_row_for_each_model_and_test(self):
        odd = self.folder / 'a "b", c.gguf'
        odd.symlink_to(twin("tiny-moe"))
        flags = ["-p", "8", "-n", "2", "-t", "1", "-r", "2", "-o", "csv"]
        out = self.carat("bench", "-m", twin(), "-m", odd, *flags)[0]
        rows = list(csv.DictReader(out.splitlines()))
        self.assertEqual(
            [(row["model_filename"], row["n_prompt"], row["n_gen"]) for row in rows],
            [(str(file), *test) for file in (twin(), odd) for test in (("8", "0"), ("0", "2"))],
        )
        self.assertTrue(all(float(row["avg_ts"]) > 0 for row in rows))

    def test_a_missing_model_fails_before_any_runs(self):
        out, err = self.bench("-m absent.gguf -p 8 -n 0", code=1)
        self.assertEqual(out, "")
        self.assertIn("absent.gguf", err)
        self.assertIn("one value each", self.bench("-m absent.gguf --profile", code=2)[1])
        self.assertIn("-o json", self.bench("--profile -o csv", code=2)[1])

    def test_a_profile_counts_every_weight_once(self):
        options = "-p 12 -n 3 -r 2 --all-layers --profile"
        prefill, decode = json.loads(self.bench(options + " -o json")[0])["tests"]

        def total(test, kind, field):
            return sum(op[field] for op in test["ops"] if op["op"].startswith(kind))

        self.assertEqual(total(prefill, "GeGLU", "bytes"), total(decode, "GeGLU", "bytes"))
        self.assertEqual(total(prefill, "GeGLU", "flops"), 12 * total(decode, "GeGLU", "flops"))
        self.assertEqual(total(decode, "LmHead", "count"), 1)
        for test in prefill, decode:
            self.assertTrue(0 < total(test, "", "seconds") <= test["seconds"])
        self.assertRegex(self.bench(options)[0], r"(?s)pp12: .*\| GeGLU .*tg3: .*of the ceiling")

    def test_top_applies_to_steps_of_one_token(self):
        tests = json.loads(self.bench("-p 4 -n 4 --step 1,2 --top --vram 1.5G -t 1 -o json")[0])
        self.assertEqual([test["top"] for test in tests], [False, True, False])

    def test_a_test_that_cannot_fit_fails_before_any_runs(self):
        out, err = self.bench("-p 8 -n 0 -d 0,60 -c 64 -t 1", code=1)
        self.assertEqual((out, re.findall(r"\d+", err)), ("", ["68", "64"]))


class SynthTest(ProgramTest):
    def test_replaces_a_file_only_when_forced(self):
        path = self.write("model.gguf", b"precious")
        self.assertIn("--force", self.refused("synth", "tiny-e", path))
        self.assertEqual(path.read_bytes(), b"precious")
        self.carat("synth", "tiny-e", path, "--force")
        self.assertTrue(path.read_bytes() == twin().read_bytes())
        self.carat("synth", "tiny-e", path, "--force", "--seed", 1)
        self.assertFalse(path.read_bytes() == twin().read_bytes())


class InspectTest(ProgramTest):
    def test_shows_metadata_tensors_and_memory(self):
        out = self.carat("inspect", "-m", twin(), "--tensors", "-c", 512, "--device", "cpu")[0]
        self.assertRegex(out, r'general.architecture +string +"gemma4"')
        self.assertRegex(out, r"tokenizer.ggml.tokens +string\[2048\] .*, \.\.\.\n")
        self.assertRegex(out, r"\n  token_embd.weight +Q6_K +420.0 KiB +256 x 2048\n")
        self.assertRegex(out, r"(?s)CPU, with a context of 512.*resident.*KV.*scratch.*lazy")

    def test_shows_another_kind_of_model_harmlessly(self):
        strings = {b"general.architecture": b"llama", b"key\x1b[2J": b"\x07\xc2\x9b\xff\n\xc3\xa9"}
        path = self.write("other.gguf", gguf_with_strings(strings))
        out, err = self.carat("inspect", "-m", path)
        self.assertIn(r"key\x1b[2J", out)
        self.assertIn(r'"\x07\xc2\x9b\xff\né"', out)
        self.assertRegex(out, "F32 +32 B +in 1")
        self.assertRegex(err, "no memory plan.*llama")
