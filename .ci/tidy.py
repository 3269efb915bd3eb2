"""Runs clang-tidy on the C++ files of a finished build: tidy.py BUILD_FOLDER.

A file that passed is skipped until its object file is rebuilt, which happens whenever the file, a
header of it or its flags change.
"""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CONFIG = Path(__file__).resolve().parent.parent / ".clang-tidy"
# The flags are GCC's, and it is GCC's warnings that the build treats as errors.
OPTIONS = ["--quiet", "--extra-arg=-Wno-error", "--extra-arg=-Wno-unknown-warning-option"]


def objects_by_source(build: Path) -> dict[str, Path]:
    objects = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if entry["file"].endswith((".cpp", ".cxx")):
            words = shlex.split(entry["command"])
            objects[entry["file"]] = Path(entry["directory"], words[words.index("-o") + 1])
    return objects


def check(build: Path, source: str, compiled: Path, checker: str) -> bool:
    stamp = compiled.with_suffix(".tidy")
    state = f"{checker}{compiled.stat().st_mtime_ns}"
    if stamp.exists() and stamp.read_text() == state:
        return True
    command = ["clang-tidy", "-p", str(build), f"--config-file={CONFIG}", *OPTIONS, source]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        stamp.write_text(state)
    else:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1])
    checker = subprocess.check_output(["clang-tidy", "--version"], text=True) + CONFIG.read_text()
    objects = objects_by_source(build)
    with ThreadPoolExecutor(int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", "1"))) as pool:
        clean = sum(
            pool.map(lambda source: check(build, source, objects[source], checker), objects)
        )
    print(f"clang-tidy: {clean} of {len(objects)} files are clean")
    return 0 if clean == len(objects) else 1


if __name__ == "__main__":
    sys.exit(main())
