"""Checks that the manual's links lead somewhere, that its chart is up to date, and that the C++ in
the README and the manual compiles against the public headers alone.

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
FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)\s]+)\)")
SOURCE_FOLDERS = (".ci", "cmake", "cuda", "engine", "examples", "gguf", "kernels", "tests")
PUBLIC_HEADERS = [
    folder for top in SOURCE_FOLDERS for folder in (ROOT / top).rglob("include") if folder.is_dir()
]


def read_pages():
    paths = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
    return {path: path.read_text("utf-8") for path in paths}


def anchors(page):
    """The fragments that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(text):
    return LINK.findall(FENCED.sub("", text))


def leads_somewhere(page, link):
    path, _, fragment = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not fragment or fragment in anchors(target))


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
    command += [f"-I{folder}" for folder in PUBLIC_HEADERS]
    result = subprocess.run(command, input=unit, capture_output=True, text=True)
    return result.stderr if result.returncode else None


class LinkTest(unittest.TestCase):
    def test_every_link_leads_somewhere(self):
        broken = [
            f"{page.relative_to(ROOT)}: {link}"
            for page, text in read_pages().items()
            for link in links(text)
            if not leads_somewhere(page, link)
        ]
        self.assertFalse(broken, "\n" + "\n".join(broken))

    def test_a_missing_file_or_heading_is_noticed(self):
        found = links("[a](LICENSE) [b](#manual) [c](#nothing) [d](no.md) [e](https://a.invalid)")
        results = [leads_somewhere(ROOT / "README.md", link) for link in found]
        self.assertEqual(results, [True, True, False, False])

    def test_the_readme_lists_every_page(self):
        listed = {ROOT / link for link in links((ROOT / "README.md").read_text("utf-8"))}
        self.assertEqual(set(ROOT.glob("docs/**/*.md")) - listed, set())

    def test_the_code_names_only_pages_that_exist(self):
        files = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
        for file in filter(Path.is_file, [ROOT / "run", *files]):
            for page in re.findall(rb"\bdocs/[\w/-]+\.md", file.read_bytes()):
                self.assertTrue((ROOT / page.decode()).exists(), f"{file} names {page.decode()}")


class CodeTest(unittest.TestCase):
    def test_every_block_compiles(self):
        units = translation_units(read_pages())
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
