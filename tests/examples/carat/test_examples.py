"""The small programs of examples/ and the README's, which are built beside the carat program."""

import array
import math
import struct
import subprocess
import unittest
from pathlib import Path

from mock_hub import MockHub
from support import CARAT, CLIPS, IMAGES, ROOT, TIMEOUT, ProgramTest, mmproj, twin

DEMO = ROOT / "examples/demo/carat-demo.gguf"
C_TEST = Path(CARAT).with_name("test_c")


class ExamplesTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.environment |= {"CUDA_VISIBLE_DEVICES": "", "OMP_WAIT_POLICY": "passive"}

    def example(self, name, *arguments, stdin="", code=0):
        program = Path(CARAT).with_name(f"example_{name}")
        return self.execute(program, *arguments, stdin=stdin, code=code)

    def start_hub(self):
        hub = MockHub()
        self.addCleanup(hub.close)
        hub.files = {"m-Q4_0.gguf": twin().read_bytes(), "mmproj.gguf": mmproj().read_bytes()}
        del self.environment["HF_HUB_OFFLINE"]
        self.environment["HF_ENDPOINT"] = hub.site.url
        return hub

    def execute(self, *command, stdin="", code=0):
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment,
            input=stdin.encode(),
            capture_output=True,
            timeout=TIMEOUT,
        )
        self.assertEqual(result.returncode, code, result.stderr)
        return result.stdout.decode(), result.stderr.decode()

    def test_the_readme_example_answers(self):
        # It samples with a fresh seed, and the demo model knows nothing of the sky.
        self.assertRegex(self.example("readme", DEMO)[0], r"\w+ \w+ \w+")

    def test_chat_remembers_and_reuses_its_cache(self):
        out, err = self.example("chat", DEMO, stdin="My name is Marisol.\nWhat is my name?\n")
        self.assertEqual(out.splitlines()[1], "Your name is Marisol.")
        self.assertRegex(err, r"^0 of \d+ .*\n[1-9]\d* of ")

    def test_logits_are_those_of_the_program(self):
        text = "The word umbrella means"
        ids = self.write("ids", b"2 " + self.carat("tokenize", "-m", DEMO, "-p", text)[0].encode())
        self.carat("logits", "-m", DEMO, "--ids", ids, "--out", "row", "--last")
        logits = array.array("f", (self.folder / "row").read_bytes())
        best = sorted(range(len(logits)), key=lambda token: -logits[token])[:5]
        total = sum(map(math.exp, logits))
        lines = [line.split("\t") for line in self.example("logits", DEMO, text)[0].split("\n")]
        found = [(int(line[0]), float(line[1])) for line in lines if len(line) == 3]
        self.assertEqual([token for token, _ in found], best)
        for token, probability in found:
            self.assertAlmostEqual(probability * total / math.exp(logits[token]), 1, places=4)

    def test_tools_calls_and_then_answers(self):
        out = self.example("tools", DEMO, "Tide at Brest?")[0]
        self.assertEqual(out, 'tide {"port":"Brest"}\nThe result is 4.2 m.\n')

    def test_image_answers_as_the_program_does(self):
        rgb = bytes(i * i % 251 for i in range(3 * 8 * 8))
        ppm = self.write("image.ppm", b"P6\n8 8\n255\n" + rgb)
        # A BMP with a negative height holds its rows from the top, and its pixels as BGR.
        header = struct.pack("<2sIIIIiiHH24x", b"BM", 54 + len(rgb), 0, 54, 40, 8, -8, 1, 24)
        bgr = b"".join(rgb[i : i + 3][::-1] for i in range(0, len(rgb), 3))
        bmp = self.write("image.bmp", header + bgr)
        chat = "chat", "-m", twin(), "--temp", 0, "-n", 200, "-p", "What?"
        expected = self.carat(*chat, "--mmproj", mmproj(), "--image", bmp)[0]
        self.assertNotEqual(expected, self.carat(*chat)[0])
        self.assertEqual(self.example("image", twin(), mmproj(), ppm, "What?")[0], expected)

    def test_document_qa_calls_its_tool_and_resumes_its_session(self):
        ask = "document_qa", "demo", "session", self.write("notes.txt", b"Be brief.")
        out, err = self.example(*ask, "My name is Marisol.")
        self.assertRegex(err, r"(?m)^0 of \d+ prompt")
        (self.folder / "notes.txt").unlink()
        out, err = self.example(*ask, "What is my name?")
        self.assertEqual(out, "Your name is Marisol.\n")
        self.assertRegex(err, r"(?m)^[1-9]\d+ of \d+ prompt")
        self.assertRegex(self.example(*ask, "What time is it?")[0], r"\d\d:\d\d")
        self.assertLess(len((ROOT / "examples/document_qa.cpp").read_text().splitlines()), 50)

    def test_document_qa_downloads_a_model_and_its_mmproj_once(self):
        hub = self.start_hub()
        ask = "document_qa", "owner/name:m-Q4_0.gguf", "session", self.write("notes.txt", b"Notes.")
        err = self.example(*ask, "What?", IMAGES / "alpha.png")[1]
        self.assertRegex(err, "(?s)downloading m-Q4_0.gguf.*downloading mmproj.gguf")
        hub.site.requests.clear()
        self.assertRegex(self.example(*ask, "Why?")[1], r"(?m)^[1-9]\d\d+ of \d+ prompt")
        self.assertEqual(hub.site.requests, [])

    @unittest.skipUnless(C_TEST.exists(), "CARAT_C is off")
    def test_the_c_api(self):
        self.assertEqual(self.example("chat_c", "demo", "What is 23 + 45?")[0], "23 + 45 = 68.\n")
        self.execute(C_TEST, twin(), mmproj(), IMAGES / "alpha.png", "session", CLIPS / "tone.mp3")
        self.start_hub()
        out = self.execute(C_TEST, "owner/name")[0]
        self.assertRegex(out, "^downloading m-Q4_0.gguf.*\nstopping\ndownloading m-Q4_0.gguf")

    def test_many_requests_answers_each_in_order(self):
        questions = "".join(f"What is {n} + 20?\n" for n in range(11, 19))
        out = self.example("many_requests", DEMO, stdin=questions)[0]
        self.assertEqual(out.splitlines(), [f"{n} + 20 = {n + 20}." for n in range(11, 19)])

    def test_matmul_agrees_with_the_reference(self):
        found, expected = map(float, self.example("matmul", DEMO, "blk.0.ffn_up.weight")[0].split())
        self.assertAlmostEqual(found / expected, 1, places=3)

    def test_list_tensors_names_them(self):
        self.assertIn("output_norm.weight F32", self.example("list_tensors", DEMO)[0].splitlines())

    def test_mistakes_are_explained(self):
        for name in ("chat", "image", "list_tensors", "logits", "many_requests", "matmul", "tools"):
            self.assertRegex(self.example(name, code=1)[1], f"^usage: {name} ")
        self.assertIn("absent.gguf", self.example("chat", "absent.gguf", code=1)[1])
