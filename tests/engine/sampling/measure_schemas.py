"""Measure how many schemas of a folder are accepted, and check random answers to the strict ones.

    cmake --build build --target walk_schemas
    python tests/engine/sampling/measure_schemas.py build/bin/walk_schemas FOLDER

Needs jsonschema, which judges each answer by the draft that its schema names. The exit status is 1
if an answer is invalid or a lax schema is refused.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import jsonschema
import referencing

Report = dict[str, Any]
FORMATS = jsonschema.FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])


def compile_all(program: str, paths: list[Path], mode: str, walks: int) -> dict[Path, Report]:
    names = "".join(f"{path}\n" for path in paths).encode()
    done = subprocess.run(
        [program, mode, str(walks)], input=names, stdout=subprocess.PIPE, check=True
    )
    return dict(zip(paths, map(json.loads, done.stdout.splitlines()), strict=True))


def summarize(mode: str, reports: dict[Path, Report]) -> None:
    seconds = sorted(report["seconds"] for report in reports.values() if "error" not in report)
    print(f"{mode}: {len(seconds)} of {len(reports)} accepted ({len(seconds) / len(reports):.1%})")
    if seconds:
        times = statistics.median(seconds), seconds[len(seconds) * 99 // 100], seconds[-1]
        print(
            "  ms to compile: median {:.1f}, 99% {:.0f}, most {:.0f}".format(
                *(1e3 * t for t in times)
            )
        )
    errors = [report["error"] for report in reports.values() if "error" in report]
    for reason, count in Counter(re.sub(r" at #\S*", "", error) for error in errors).most_common():
        print(f"  {count:5} {reason}")


def judge(path: Path, answers: list[str | None]) -> Counter[str]:
    schema = json.loads(path.read_bytes())
    draft = jsonschema.validators.validator_for(schema)
    # An empty registry keeps it from fetching what a reference names.
    validator = draft(schema, format_checker=FORMATS, registry=referencing.Registry())
    verdicts: Counter[str] = Counter()
    for answer in answers:
        if answer is None:
            verdicts["unfinished"] += 1
            continue
        value = json.loads(answer)
        try:
            error = next(validator.iter_errors(value), None)
        except Exception as failure:
            print(f"jsonschema fails on {path}: {failure!r:.200}")
            verdicts["not judged"] += 1
            continue
        if error:
            print(f"invalid for {path}: {error.json_path:.100}: {error.message:.300}")
        verdicts["invalid" if error else "valid"] += 1
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the schema compiler on a set of schemas.")
    parser.add_argument("program", help="the walk_schemas program")
    parser.add_argument("folder", type=Path, help="holds the schemas as .json files, at any depth")
    parser.add_argument("--walks", type=int, default=1, help="answers for each strict schema")
    args = parser.parse_args()
    paths = sorted(args.folder.rglob("*.json"))
    if not paths:
        parser.error(f"there is no .json file in {args.folder}")

    lax = compile_all(args.program, paths, "lax", 0)
    summarize("lax", lax)
    strict = compile_all(args.program, paths, "strict", args.walks)
    summarize("strict", strict)
    verdicts = Counter({"valid": 0, "invalid": 0})
    for path, report in strict.items():
        verdicts.update(judge(path, report.get("answers", [])))
    print("answers:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    return int(verdicts["invalid"] > 0 or any("error" in report for report in lax.values()))


if __name__ == "__main__":
    sys.exit(main())
