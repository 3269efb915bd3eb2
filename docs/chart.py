"""Draws speed.svg from the summary table in benchmarks.md: python3 docs/chart.py"""

import itertools
from html import escape
from pathlib import Path

HEAD = "| Setup | Peer | Decode | Peer's decode | Prefill | Peer's prefill |"
WIDTH = 820
ROW_HEIGHT = 44
LONGEST_BAR = 190
DECODE_X = 200
PREFILL_X = 510
GREY = 'fill="#59636e"'


def read_rows(page: str) -> list[list[str]]:
    lines = page.splitlines()
    if HEAD not in lines:
        raise SystemExit(f"benchmarks.md has no table with this head:\n{HEAD}")
    table = itertools.takewhile(lambda line: line.startswith("|"), lines[lines.index(HEAD) + 2 :])
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in table]


def ratio(ours: str, theirs: str) -> float:
    return float(ours.replace(",", "")) / float(theirs.replace(",", ""))


def bars(x: int, unit: int, ours: str, theirs: str) -> list[str]:
    """Two labelled bars. The peer's is always `unit` long, so that rows compare as ratios."""
    length = round(unit * ratio(ours, theirs))
    label = f'<tspan font-weight="bold">{ratio(ours, theirs):.1f}×</tspan> ({ours})'
    return [
        f'<rect x="{x}" width="{length}" height="15" fill="#0969da"/>',
        f'<text x="{x + length + 6}" y="12">{label}</text>',
        f'<rect x="{x}" y="17" width="{unit}" height="15" fill="#afb8c1"/>',
        f'<text x="{x + unit + 6}" y="29" {GREY}>{theirs}</text>',
    ]


def draw(page: str) -> str:
    rows = read_rows(page)
    best = max(1, *(ratio(*row[i : i + 2]) for row in rows for i in (2, 4)))
    unit = int(LONGEST_BAR / best)
    height = ROW_HEIGHT * len(rows) + 66
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img"',
        '  font-family="sans-serif" font-size="13" fill="#1f2328">',
        "<!-- Drawn by chart.py from benchmarks.md. -->",
        "<title>Tokens a second of carat and its peers, with random weights</title>",
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="{DECODE_X}" y="26" font-weight="bold">Decode</text>',
        f'<text x="{PREFILL_X}" y="26" font-weight="bold">Prefill, all layers</text>',
    ]
    for index, (setup, peer, *rates) in enumerate(rows):
        lines += [
            f'<g transform="translate(0 {40 + ROW_HEIGHT * index})">',
            f'<text x="16" y="12">{escape(setup)}</text>',
            f'<text x="16" y="29" {GREY}>against {escape(peer)}</text>',
            *bars(DECODE_X, unit, rates[0], rates[1]),
            *bars(PREFILL_X, unit, rates[2], rates[3]),
            "</g>",
        ]
    lines += [
        f'<text x="16" y="{height - 14}" {GREY}>Tokens a second for one stream, with random',
        "weights. carat is blue, and each peer is drawn at the same length.</text>",
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    docs = Path(__file__).parent
    (docs / "speed.svg").write_text(draw((docs / "benchmarks.md").read_text("utf-8")), "utf-8")
