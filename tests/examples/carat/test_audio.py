"""Audio in `carat chat`.

Random weights answer every change of the prompt differently, which shows exactly what was sent.
"""

import io
import random
import struct
import subprocess
import wave
from array import array

import test_chat
from support import CLIPS, ProgramTest, twin
from terminal import CTRL_D
from test_chat import prompt_size
from test_images import FIRST, chat

RATE = 16000
TONE = CLIPS / "tone.mp3"
M4A = b"\0\0\0\x18ftypM4A "


def noise(seconds, seed=0):
    return array("h", random.Random(seed).randbytes(2 * round(seconds * RATE)))


def wav(samples, channels=1, rate=RATE):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, 2, rate, 0, "NONE", ""))
        frames = array("h", bytes(2 * channels * len(samples)))
        for channel in range(channels):
            frames[channel::channels] = samples
        writer.writeframes(frames)
    return file.getvalue()


def samples_of(data):
    with wave.open(io.BytesIO(data)) as reader:
        return array("h", reader.readframes(reader.getnframes()))


def flac(samples):
    """A FLAC file of one frame, which holds its samples verbatim."""

    def with_crc(data, bits, polynomial):
        crc = 0
        for byte in data:
            crc ^= byte << bits - 8
            for _ in range(8):
                crc = crc << 1 ^ (polynomial if crc >> bits - 1 else 0)
        return data + crc.to_bytes(bits // 8, "big")

    count = len(samples)
    info = struct.pack(">HH6xQ16x", count, count, RATE << 44 | 15 << 36 | count)
    header = with_crc(b"\xff\xf8\x70\x08\0" + struct.pack(">H", count - 1), 8, 0x107)
    frame = with_crc(header + b"\2" + struct.pack(f">{count}h", *samples), 16, 0x18005)
    return b"fLaC\x80\0\0\x22" + info + frame


class OneAnswerTest(ProgramTest):
    def answer(self, *clips, text="What is said?", flags=(), shape="tiny-e"):
        for number, clip in enumerate(clips):
            flags += ("--audio", self.write(f"clip-{number}", clip))
        out, err = self.carat(*chat(*flags, "-p", text, shape=shape))
        return out, prompt_size(err)

    def test_the_answer_follows_the_samples_and_their_order(self):
        first, second = wav(noise(1)), TONE.read_bytes()
        for shape in ("tiny-e", "tiny-dense"):
            orders = [(), (first,), (second,), (first, second), (second, first)]
            answers = {self.answer(*clips, shape=shape)[0] for clips in orders}
            self.assertEqual(len(answers), len(orders), shape)

    def test_mono_stereo_and_flac_give_the_same_answer(self):
        clip = noise(1)
        for shape in ("tiny-e", "tiny-dense"):
            files = (wav(clip), wav(clip, channels=2), flac(clip))
            self.assertEqual(len({self.answer(file, shape=shape) for file in files}), 1, shape)

    def test_a_second_takes_25_tokens_and_needs_no_text(self):
        sizes = [self.answer(wav(noise(seconds)), text="")[1] for seconds in (1, 3)]
        self.assertEqual(sizes[1] - sizes[0], 50)

    def test_a_session_keeps_its_clips(self):
        self.answer(wav(noise(1)), flags=("--session", "saved", "--image", FIRST))
        without_mmproj = ("chat", "-m", twin(), "--session", "saved", "-p", "Hi")
        self.assertRegex(self.refused(*without_mmproj), "saved has audio: .*--mmproj")
        self.assertRegex(self.carat(*chat("--session", "saved", "-p", "Hi"))[1], r"\d\d cached")


class RefusalTest(ProgramTest):
    def test_a_bad_file_is_named_before_any_model_is_fetched(self):
        for name, data, cause in [
            ("empty.wav", b"", "found an empty file"),
            ("cut.wav", wav(noise(1))[:999], "cannot read the WAV: the file is cut short"),
            ("memo.mp3", M4A, "found M4A; convert it with `ffmpeg -i"),
        ]:
            self.write(name, data)
            error = self.refused("chat", "--audio", name, "-p", "Hi")
            self.assertRegex(error, f"^.*{name}: .*{cause}.*\n$")

    def test_a_model_that_cannot_hear_says_why(self):
        flags = ("--audio", TONE, "-p", "Hi")
        self.assertIn("--mmproj", self.refused("chat", "-m", "demo", *flags))
        self.assertIn("no audio encoder", self.refused(*chat(*flags, shape="tiny-moe")))
        # The width tells the size, before an mmproj is sought or anything is loaded.
        key = b"gemma4.embedding_length" + struct.pack("<I", 4)
        small = twin().read_bytes()
        large = small.replace(key + struct.pack("<I", 256), key + struct.pack("<I", 5376))
        error = self.refused("chat", "-m", self.write("large.gguf", large), *flags)
        self.assertIn("Gemma 4 31B takes no audio", error)

    def test_a_clip_that_does_not_fit_is_not_cut(self):
        flags = ("--audio", self.write("long.wav", wav(noise(10))), "-c", 200, "-p", "Hi")
        self.assertIn("context", self.refused(*chat(*flags)))


class ConversationTest(test_chat.TerminalTest):
    def test_the_command_and_the_flag_give_the_same_answer(self):
        self.environment["NO_COLOR"] = "1"
        second = self.write("second clip.wav", wav(noise(2)))
        terminal = self.open(*chat("--audio", TONE), stdout=subprocess.PIPE)
        self.assertIn("No such file", terminal.enter("/audio absent.wav"))
        self.assertRegex(terminal.enter(f"/audio {second}"), r"Clip 2 .* lasts 2\.0 s")
        terminal.enter("Which?")
        self.assertEqual(terminal.leave(CTRL_D), 0)
        expected = self.carat(*chat("--audio", TONE, "--audio", second, "-p", "Which?"))[0]
        self.assertEqual(terminal.process.stdout.read().decode(), expected)

    def test_enter_alone_sends_a_clip_once(self):
        terminal = self.open(*chat())
        terminal.enter(f"/audio {self.write('clip.wav', wav(noise(4)))}")
        first = prompt_size(terminal.enter(""))
        self.assertGreater(first, 100)
        self.assertLess(prompt_size(terminal.enter("hi")), first + 100)

    def test_a_failure_keeps_the_clips(self):
        terminal = self.open(*chat("-c", 200))
        terminal.enter(f"/audio {self.write('long.wav', wav(noise(10)))}")
        self.assertRegex(terminal.enter("hi"), "(?s)context is full.*clips are kept")
        self.assertIn("context is full", terminal.enter("hi"))
        terminal.enter("/audio")
        self.assertLess(prompt_size(terminal.enter("hi")), 50)
