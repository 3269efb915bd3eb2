"""Checks that the source tree is laid out as docs/internals/architecture.md says, and that every
include points down."""

import os
import re
import shutil
import subprocess
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ("cmake", "cuda", "docs", "engine", "examples", "gguf", "kernels", "tests")
FILES = ("CMakeLists.txt", "CONTRIBUTING.md", "LICENSE", "README.md", "pyproject.toml", "run")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)

# From the bottom up. A file may include from its own layer and from those before it. The engine's
# public headers hold the types that all of its folders share, so they come first among those.
LAYERS = (
    "gguf",
    "kernels",
    "cuda",
    "kernels/api",
    "engine/include",
    "engine/model",
    "engine/text",
    "engine/kv",
    "engine/memory",
    "engine/multimodal",
    "engine/sampling",
    "engine/runtime",
    "engine",
    "engine/hub",
    "engine/media",
    "engine/bindings",
    "examples",
    "tests",
)
# What the program may include besides the installed headers: the two optional libraries, and two
# headers that need no linking: the table of published sizes, and base64.
OPEN_TO_THE_PROGRAM = (
    "examples/",
    "engine/hub/",
    "engine/media/",
    "engine/model/sizes.h",
    "engine/text/base64.h",
)


def layer_of(path):
    return max((layer for layer in LAYERS if path.startswith(layer + "/")), key=len)


def is_installed(path):
    return "/include/carat/" in path


def may_include(source, header):
    own, other = layer_of(source), layer_of(header)
    if is_installed(source) and not is_installed(header):
        return False
    if own == "examples":
        return header.startswith(OPEN_TO_THE_PROGRAM) or is_installed(header)
    if own.startswith("engine") and other == "cuda":
        return False  # the engine knows a GPU only through kernels/device.h
    return LAYERS.index(other) <= LAYERS.index(own)


def includes():
    """Yields each source file with each of the project's headers that it includes."""
    sources = [
        path.relative_to(ROOT).as_posix()
        for folder in FOLDERS
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in (".h", ".c", ".cpp", ".cu", ".cuh")
    ]
    by_name = {path: path for path in sources}
    by_name |= {path.partition("/include/")[2]: path for path in sources if is_installed(path)}
    for source in sources:
        for name in INCLUDE.findall((ROOT / source).read_text("utf-8")):
            beside = os.path.normpath(Path(source).parent / name)
            if header := by_name.get(beside, by_name.get(name)):
                yield source, header


class LayoutTest(unittest.TestCase):
    def test_the_top_level(self):
        if not (ROOT / ".git").exists() or not shutil.which("git"):
            self.skipTest("only git can tell the project's files from the user's")
        tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
        found = {path.partition("/")[0] for path in tracked if not path.startswith(".")}
        self.assertEqual(found, {*FOLDERS, *FILES})

    def test_every_folder_of_the_engine_is_a_layer(self):
        found = {f"engine/{path.parent.name}" for path in ROOT.glob("engine/*/*")}
        self.assertEqual(found - set(LAYERS), set())

    def test_every_include_points_down(self):
        pairs = list(includes())
        self.assertIn(("engine/chat.cpp", "engine/include/carat/chat.h"), pairs)
        wrong = [" includes ".join(pair) for pair in pairs if not may_include(*pair)]
        self.assertFalse(wrong, "\n" + "\n".join(wrong))

    def test_a_wrong_include_is_noticed(self):
        for pair in (
            ("kernels/cpu/a.cpp", "cuda/b.h"),
            ("engine/kv/a.cpp", "engine/runtime/b.h"),
            ("engine/memory/a.cpp", "cuda/b.h"),
            ("engine/runtime/a.cpp", "engine/hub/b.h"),
            ("engine/hub/a.cpp", "examples/carat/b.h"),
            ("engine/a.cpp", "engine/media/include/carat/b.h"),
            ("engine/hub/include/carat/a.h", "engine/hub/b.h"),
            ("examples/carat/a.cpp", "engine/bindings/b.h"),
            ("engine/include/carat/a.h", "kernels/b.h"),
            ("examples/carat/a.cpp", "engine/text/b.h"),
        ):
            self.assertFalse(may_include(*pair), pair)


if __name__ == "__main__":
    unittest.main()
