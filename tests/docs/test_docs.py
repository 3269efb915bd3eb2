"""Checks that the manual's chart is up to date, and that the C++ in the README and the manual
compiles against the public headers alone.

A block with a `main` stands by itself. Any other is the body of a function that sees context.h.
"""

import os
import re
import runpy
import subprocess
import unittest
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^ *```(?:cpp|c\+\+)\n(.*?)^ *```", re.MULTILINE | re.DOTALL | re.IGNORECASE)
INCLUDE = re.compile(r"^#include.*", re.MULTILINE)


def translation_units(pages):
    """Takes texts by their names. Errors will point at those names and lines."""
    programs, fragments = [], ['#include "context.h"']
    for name, text in pages.items():
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start(1)) + 1
            code = f'#line {line} "{name}"\n{block[1]}'
            if "int main(" in code:
                programs.append(code)
            else:
                fragments += INCLUDE.findall(code)
                fragments.append(f"void block_{len(fragments)}() {{\n{INCLUDE.sub('', code)}}}")
    return [*programs, "\n".join(fragments)]


def errors(unit):
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", "-xc++", "-"]
    command += os.environ.get("CXXFLAGS", "").split()
    command += ["-Wall", "-Wpedantic", "-Werror", "-Wno-unused", f"-I{Path(__file__).parent}"]
    command += [f"-I{folder}" for folder in (*ROOT.glob("*/include"), *ROOT.glob("*/api/include"))]
    result = subprocess.run(command, input=unit, capture_output=True, text=True)
    return result.stderr if result.returncode else None


class CodeTest(unittest.TestCase):
    def test_every_block_compiles(self):
        paths = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
        units = translation_units({path: path.read_text("utf-8") for path in paths})
        self.assertIn("README.md", "".join(units))
        for unit in units:
            if message := errors(unit):
                self.fail(message)

    def test_a_mistake_is_reported_at_its_line(self):
        (unit,) = translation_units({"page.md": "Text\n\n```cpp\nchat.respond();\nchat.no();\n```"})
        self.assertIn("page.md:5:", errors(unit))


class ChartTest(unittest.TestCase):
    def setUp(self):
        self.draw = runpy.run_path(str(ROOT / "docs/chart.py"))["draw"]
        self.page = (ROOT / "docs/benchmarks.md").read_text("utf-8")

    def test_the_chart_is_what_the_script_draws(self):
        chart = (ROOT / "docs/speed.svg").read_text("utf-8")
        self.assertTrue(chart == self.draw(self.page), "run: python3 docs/chart.py")

    def test_a_row_becomes_two_ratios(self):
        head = re.search(r"^\| Setup \|.*\n.*\n", self.page, re.MULTILINE)[0]
        chart = ElementTree.fromstring(self.draw(head + "| A & B | C | 3 | 2 | 1,000 | 4,000 |\n"))
        for words in ("A & B", "against C", "1.5× (3)", "0.2× (1,000)"):
            self.assertIn(words, "".join(chart.itertext()))


if __name__ == "__main__":
    unittest.main()
