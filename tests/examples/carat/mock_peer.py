"""Stands in for llama-bench. Its rate is the tokens of a test, plus their depth, over 8.

--log FILE records each call. `is_ik` gives the flags and output of ik_llama.cpp; --fail, --babble
and --idle are three ways to go wrong.
"""

import json
import os
import sys


def values(flag):
    return [sys.argv[i + 1] for i, word in enumerate(sys.argv) if word == flag]


def numbers(flag):
    return [int(n) for text in values(flag) for n in text.split(",")]


def main(is_ik):
    if "--help" in sys.argv:
        return print("-gp <pp,tg>" if is_ik else "-d, --n-depth <n>")
    for log in values("--log"):
        with open(log, "a") as file:
            print(json.dumps([os.environ.get("CUDA_VISIBLE_DEVICES"), *sys.argv[1:]]), file=file)
    if "--fail" in sys.argv or ("-d" if is_ik else "-gp") in sys.argv:
        sys.exit("failed to load \x1b[2Jmodel")
    if "--babble" in sys.argv:
        return print('[{"avg_ts": "fast"}]')

    print("loading\nwarning: debug build", file=sys.stderr)
    sizes = [(p, 0) for p in numbers("-p") if p] + [(0, n) for n in numbers("-n") if n]
    sizes += [tuple(map(int, pair.split(","))) for pair in values("-gp")]
    tests = []
    for depth in numbers("-d") or [0]:
        for prompt, generated in sizes:
            rate = 0 if "--idle" in sys.argv else (prompt + generated + depth) / 8
            test = {"n_prompt": prompt, "n_gen": generated, "avg_ts": rate, "gpu_info": ""}
            tests.append(test if is_ik else test | {"n_depth": depth})
    text = json.dumps(tests, indent=2)
    return print(text.replace("[\n", "[\n======== Repacked 3 tensors\n") if is_ik else text)
