"""What the tests of the carat program share. CTest sets CARAT to the program's path."""

import functools
import os
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

CARAT = os.environ["CARAT"]
TIMEOUT = 60  # seconds; only a hang takes this long
ROOT = Path(__file__).parents[3]
IMAGES = ROOT / "tests/fixtures/images/files"
CLIPS = ROOT / "tests/fixtures/audio/files"
MODELS = tempfile.TemporaryDirectory(prefix="carat-test-")


@functools.cache
def synthesised(name, *arguments):
    path = Path(tempfile.mkdtemp(dir=MODELS.name), name)  # alone, with no companion beside it
    subprocess.run([CARAT, "synth", *arguments, path], check=True, capture_output=True)
    return path


def twin(shape="tiny-e"):
    """A tiny model with random weights and 2,048 tokens."""
    return synthesised("twin.gguf", shape)


def mmproj(shape="tiny-e"):
    return synthesised("mmproj.gguf", shape, "--mmproj")


def gguf_with_strings(strings, tensor=b"only.weight"):
    """The bytes of a GGUF file that has these keys and values, and one tensor of eight floats."""

    def string(text):
        return struct.pack("<Q", len(text)) + text

    header = b"GGUF" + struct.pack("<IQQ", 3, 1, len(strings))
    for key, value in strings.items():
        header += string(key) + struct.pack("<I", 8) + string(value)
    header += string(tensor) + struct.pack("<IQIQ", 1, 8, 0, 0)
    return header + bytes(-len(header) % 32 + 32)


class ProgramTest(unittest.TestCase):
    """Runs the program in an empty folder, with nothing of the user's settings and no network."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="carat-test-")))
        self.environment = {"HOME": str(self.folder), "HF_HUB_OFFLINE": "1", "TERM": "xterm"}
        for name in ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"):
            if name in os.environ:
                self.environment[name] = os.environ[name]

    def start(self, *arguments, **streams):
        piped = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [CARAT, *map(str, arguments)]
        process = subprocess.Popen(
            command, cwd=self.folder, env=self.environment, **piped | streams
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def finish(self, process, stdin=b"", code=0):
        """Returns stdout and stderr, having checked the exit code."""
        out, err = (data.decode() for data in process.communicate(stdin, TIMEOUT))
        self.assertEqual(process.returncode, code, err)
        return out, err

    def carat(self, *arguments, stdin=b"", code=0):
        return self.finish(self.start(*arguments), stdin, code)

    def refused(self, *arguments, stdin=b"", code=1):
        """Returns the message of a run that must fail and leave stdout empty."""
        out, err = self.carat(*arguments, stdin=stdin, code=code)
        self.assertEqual(out, "")
        return err

    def write(self, name, data):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path
