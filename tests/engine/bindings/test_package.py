"""Tests the installed Python package. .ci/wheel.sh runs this, and sets CARAT to the program, which
writes the synthetic models."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import Path
from unittest import mock

import carat
import numpy as np

sys.path.append(str(Path(__file__).parents[2] / "examples/carat"))
from mock_hub import MockHub  # noqa: E402
from support import CLIPS, IMAGES, ROOT, TIMEOUT, ProgramTest, mmproj, twin  # noqa: E402

ON_CPU = {"device": "cpu", "threads": 1}
DEMO = carat.Model.load("demo", **ON_CPU)
SUM = "What is 23 + 45?"


def greedy(model=DEMO, **options):
    return carat.Chat(model, temperature=0, **options)


def endless():
    """A chat whose answer ends only with the context."""
    return greedy(logit_bias={DEMO.tokenizer.encode("7")[0]: 100}, draft=0)


def press_ctrl_c_when(condition):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT

    def press():
        while not condition():
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()


def is_busy(call):
    try:
        call()
    except carat.Error as error:
        return "in use" in str(error)
    return False


class ChatTest(ProgramTest):
    def python(self, code):
        command = [sys.executable, "-c", code]
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def test_the_manuals_first_example(self):
        page = (ROOT / "docs/guide/python.md").read_text("utf-8")
        self.assertRegex(self.python(page.split("```python\n")[1].split("```")[0]), r"68.*\n.*\w")

    def test_the_package_has_its_types(self):
        files = resources.files("carat")
        self.assertTrue((files / "py.typed").is_file())
        stub = (files / "_native.pyi").read_text()
        for kind in (carat.Model, carat.Tokenizer, carat.Image, carat.Audio, carat.Sequence):
            for name in (name for name in vars(kind) if not name.startswith("_")):
                self.assertIn(f"def {name}(", stub)

    def test_a_stream_joins_to_the_reply(self):
        chat = greedy(logprobs=2)
        stream = chat.stream(SUM)
        deltas = list(stream)
        self.assertEqual("".join(delta.text for delta in deltas), "23 + 45 = 68.")
        self.assertEqual(chat.history, [carat.Message("user", SUM), stream.reply.message])
        self.assertEqual(stream.reply.reason, "end_of_turn")
        self.assertEqual([p for delta in deltas for p in delta.logprobs], stream.reply.logprobs)
        self.assertEqual(b"".join(p.chosen.bytes for p in stream.reply.logprobs), b"23 + 45 = 68.")

    def test_the_history_and_options_can_be_edited(self):
        chat = greedy()
        chat.send(SUM)
        chat.history.pop()
        chat.stop = " = 6"
        reply = chat.respond()
        self.assertEqual((reply.text, reply.reason), ("23 + 45", "stop_string"))
        self.assertGreater(reply.statistics.cached_tokens, 0)
        chat.stop, chat.continue_final_message = [], True
        self.assertEqual(chat.respond().text, " = 68.")
        self.assertEqual([message.text for message in chat.history], [SUM, "23 + 45 = 68."])

    def test_tools(self):
        port = {"type": "string", "description": "Port name"}
        schema = {"type": "object", "required": ["port"], "properties": {"port": port}}
        chat = greedy(tools=[carat.Tool("tide", "Tide height.", schema)])
        reply = chat.send("Tide at Brest?")
        self.assertEqual(reply.reason, "tool_calls")
        self.assertEqual(reply.calls, [carat.ToolCall("tide", '{"port":"Brest"}')])
        self.assertEqual(chat.send(carat.Message("tool", "4.2 m")).text, "The result is 4.2 m.")
        text = carat.history_to_json(chat.history)
        self.assertEqual(json.loads(text)[2]["role"], "tool")
        self.assertEqual(carat.history_from_json(text), chat.history)

    def test_schemas(self):
        for schema in ({"const": {"é": [7]}}, '{"const": {"é": [7]}}'):
            self.assertEqual(json.loads(greedy(schema=schema).send("Hello").text), {"é": [7]})

    def test_sessions_and_copies(self):
        chat = greedy(system="Be brief.")
        first = chat.send("My name is Marisol.")
        chat.save(self.folder / "session")
        resumed = greedy(carat.Model.load("demo", **ON_CPU))
        resumed.load(self.folder / "session")
        for other in (resumed, chat.copy()):
            self.assertEqual((other.system, other.history), ("Be brief.", chat.history))
            reply = other.send("What is my name?")
            self.assertIn("Marisol", reply.text)
            self.assertGreaterEqual(reply.statistics.cached_tokens, first.statistics.prompt_tokens)
        self.assertEqual(len(chat.history), 2)

    def test_audio(self):
        model = carat.Model.load(twin(), mmproj=mmproj(), device="cpu", threads=1)
        path = CLIPS / "tone.mp3"

        def answer(*clips):
            return greedy(model, max_tokens=8).send("What?", audio=clips).text

        self.assertEqual(answer(path), answer(path.read_bytes()))
        self.assertNotEqual(answer(path), answer())
        ramp = np.linspace(-1, 1, 8000)
        clips = [carat.Audio.from_array(array) for array in (ramp, ramp.astype(np.float32))]
        self.assertEqual(answer(clips[0]), answer(clips[1]))
        for array in (ramp.astype(np.int16), ramp.reshape(2, -1)):
            self.assertRaisesRegex(TypeError, "floats", carat.Audio.from_array, array)
        pieces = carat.Audio.from_array(np.zeros(16000 * 40)).pieces()
        self.assertEqual([piece.seconds for piece in pieces], [30, 10])

        chat = greedy(model, max_tokens=1)
        chat.send("ééé", audio=[path])
        (kept,) = carat.history_from_json(carat.history_to_json(chat.history))[0].audio
        self.assertEqual((kept.offset, kept.audio.seconds), (3, 1))

    def test_images(self):
        model = carat.Model.load(twin(), mmproj=mmproj(), **ON_CPU)
        path = IMAGES / "colour.bmp"
        _, size, _, pixels = (IMAGES / "../pixels/colour.bmp.ppm").read_bytes().split(b"\n", 3)
        rgb = np.frombuffer(pixels, np.uint8).reshape(*map(int, size.split()[::-1]), 3)

        def answer(*images):
            return greedy(model, max_tokens=8).send("What?", images=images).text

        expected = answer(path)
        self.assertNotEqual(answer(), expected)
        for array in (rgb, np.asfortranarray(rgb)):
            self.assertEqual(answer(carat.Image.from_array(array)), expected)
        self.assertEqual(answer(path.read_bytes()), expected)
        for array in (rgb / 255, rgb[:, :, 0]):
            self.assertRaisesRegex(TypeError, "uint8", carat.Image.from_array, array)

        chat = greedy(model, max_tokens=1)
        attachment = carat.Attachment(carat.Image.open(path, budget=70), 2)
        chat.send(carat.Message("user", "ééé", images=[attachment]))
        self.assertEqual(chat.copy().history[0].images[0].offset, 2)
        self.assertRegex(model.tokenizer.decode(chat.prompt()), r"\néé<.*>é<")

    def test_mistakes_are_named_and_change_nothing(self):
        for error, words, options, text in [
            (TypeError, "system: expected a str", {"system": 1}, SUM),
            (TypeError, "max_tokens: expected an int", {"max_tokens": 1 << 40}, SUM),
            (TypeError, "tools: expected a carat.Tool", {"tools": [{}]}, SUM),
            (TypeError, "text: expected a str", {}, b"bytes"),
            (ValueError, "tool_use: expected one of", {"tool_use": "any"}, SUM),
            (UnicodeEncodeError, "surrogates", {}, "\ud800"),
            (carat.Error, "top.p", {"top_p": 7}, SUM),
            (carat.Error, "schema", {"schema": "{"}, SUM),
            (carat.ContextFull, r"^\d+ tokens do not fit", {}, "7" * DEMO.info.context),
        ]:
            chat = greedy(**options)
            self.assertRaisesRegex(error, words, chat.send, text)
            with self.assertRaisesRegex(error, words):
                list(chat.stream(text))
            self.assertEqual(chat.history, [])
        self.assertRaisesRegex(carat.Error, "absent.gguf", carat.Model.load, "absent.gguf")
        self.assertRaisesRegex(carat.Error, "\ufffd", carat.Image.open, os.fsdecode(b"\xff.png"))
        self.assertRaises(AttributeError, setattr, greedy(), "temprature", 0)

    def test_abandoning_a_stream_stops_it(self):
        chat = endless()
        for _ in chat.stream("Count."):
            break
        self.assertRegex(chat.history[1].text, "^7{1,3}$")
        with chat.stream("Count.") as stream:
            next(stream)
            self.assertTrue(is_busy(chat.respond))
        self.assertEqual((stream.reply.reason, list(stream)), ("stopped", []))
        self.assertEqual(len(chat.history), 4)

    def test_ctrl_c_stops_an_answer(self):
        # The other thread can see that the chat is busy only because the GIL is released.
        chat = endless()
        press_ctrl_c_when(lambda: is_busy(chat.prompt))
        self.assertRaises(KeyboardInterrupt, chat.send, "Count.")
        self.assertEqual(chat.history, [])
        chat.logit_bias = {}
        self.assertIn("68", chat.send(SUM).text)

    def test_two_threads_on_one_chat_get_answers_or_errors(self):
        chat = greedy(max_tokens=2)
        with ThreadPoolExecutor(4) as pool:
            refused = list(pool.map(lambda _: is_busy(lambda: chat.send("Hi")), range(40)))
        self.assertIn(True, refused)
        self.assertEqual(len(chat.history), 2 * refused.count(False))

    def test_two_threads_on_one_stream(self):
        stream = endless().stream("Count.")
        with ThreadPoolExecutor(2) as pool:
            readers = [pool.submit(list, stream) for _ in range(2)]
            next(stream)
            stream.close()
        self.assertLessEqual({d.text for reader in readers for d in reader.result()}, {"7"})
        self.assertEqual(stream.reply.reason, "stopped")

    def test_chats_on_different_threads(self):
        with ThreadPoolExecutor(4) as pool:
            texts = pool.map(lambda n: greedy().send(f"What is {n} + 20?").text, range(11, 19))
        self.assertEqual(list(texts), [f"{n} + 20 = {n + 20}." for n in range(11, 19)])

    def test_the_interpreter_exits_while_answers_are_running(self):
        self.python(
            "import carat, threading, time\n"
            "model = carat.Model.load('demo', device='cpu', threads=1)\n"
            "def talk():\n"
            "    while True: list(carat.Chat(model).stream('Hello'))\n"
            "threading.Thread(target=talk, daemon=True).start()\n"
            "stream = carat.Chat(model).stream('Hello')\n"
            "time.sleep(0.1)\n"
        )


class SequenceTest(ProgramTest):
    def test_logits_are_the_programs(self):
        tokens = [DEMO.tokenizer.bos, *DEMO.tokenizer.encode("The word umbrella means")]
        ids = self.write("ids", " ".join(map(str, tokens)).encode())
        self.carat("logits", "-m", "demo", "--device", "cpu", "--ids", ids, "--out", "rows")
        sequence = carat.Sequence(DEMO)
        rows = sequence.feed(np.array(tokens), "all")
        self.assertEqual((rows.dtype, rows.shape), (np.float32, (len(tokens), len(DEMO.tokenizer))))
        sequence.rewind(len(tokens) - 1)
        sequence.save(self.folder / "session")
        resumed = carat.Sequence(DEMO)
        resumed.load(self.folder / "session")
        others = resumed, sequence.copy()
        last = sequence.feed(tokens[-1:])
        self.assertEqual(last.argmax(), rows[-1].argmax())  # a larger batch rounds differently
        for other in others:
            np.testing.assert_array_equal(other.feed(tokens[-1:]), last)
        self.assertIsNone(sequence.feed([7], "none"))
        np.testing.assert_array_equal(rows.ravel(), np.fromfile(self.folder / "rows", np.float32))

    def test_ctrl_c_stops_a_feed(self):
        sequence = carat.Sequence(carat.Model.load("demo", batch=1, **ON_CPU))
        press_ctrl_c_when(lambda: is_busy(lambda: sequence.tokens))
        self.assertRaises(KeyboardInterrupt, sequence.feed, [7] * DEMO.info.context)
        self.assertEqual(sequence.tokens, [])


class DownloadTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.hub = MockHub()
        self.addCleanup(self.hub.close)
        self.hub.files = {"m-Q4_0.gguf": twin().read_bytes(), "mmproj.gguf": mmproj().read_bytes()}
        settings = {"HOME": str(self.folder), "HF_ENDPOINT": self.hub.site.url}
        self.enterContext(mock.patch.dict(os.environ, settings, clear=True))

    def test_a_model_and_then_its_mmproj(self):
        done = []
        with self.assertLogs("carat") as logs:
            model = carat.Model.load(
                "owner/name", on_progress=lambda *at: done.append(at), **ON_CPU
            )
            self.assertNotIn("mmproj", str(logs.output))
            greedy(model, max_tokens=1).send("What?", images=[IMAGES / "colour.bmp"])
        self.assertRegex(str(logs.output), "downloading m-Q4_0.gguf.*downloading mmproj.gguf")
        self.assertEqual(done[-1], (twin().stat().st_size,) * 2)

    def test_ctrl_c_stops_a_download_that_has_stalled(self):
        is_over = threading.Event()
        self.addCleanup(is_over.set)
        self.hub.faults = [lambda answer: is_over.wait(TIMEOUT) and answer]
        press_ctrl_c_when(lambda: self.hub.storage.requests)
        self.assertRaises(KeyboardInterrupt, carat.Model.load, "owner/name")
        self.assertEqual(len(self.hub.storage.requests), 1)


if __name__ == "__main__":
    unittest.main()
