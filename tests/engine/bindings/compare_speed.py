"""Compares the Python package's decode speed with the program's, in alternating runs.

Both stream the same greedy answer to a pipe, each in a new process, without speculative decoding.
Run it with the Python that has the package, on an idle machine.
"""

import argparse
import re
import statistics
import subprocess
import sys

PROMPT = "Write a long story about a lighthouse keeper."
# The first token comes out of the prefill, so as in the program it does not count.
SCRIPT = """
import sys, carat
name, device, prompt, tokens = sys.argv[1:]
model = carat.Model.load(name, device=device)
stream = carat.Chat(model, temperature=0, draft=0, max_tokens=int(tokens)).stream(prompt)
for delta in stream:
    print(delta.text, end="", flush=True)
counts = stream.reply.statistics
rate = (counts.generated_tokens - 1) / counts.generation_seconds
print(f"answer {counts.generated_tokens} tokens at {rate}/s", file=sys.stderr)
"""


def measure(command: list[str]) -> tuple[int, float]:
    """Returns the tokens of the answer, and how many were decoded in a second."""
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    found = re.search(r"answer (\d+) tokens at ([\d.]+)/s", result.stderr)
    if result.returncode != 0 or found is None:
        sys.exit(f"{command[0]} gave no rate:\n{result.stderr}")
    return int(found[1]), float(found[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of the carat program")
    parser.add_argument("model")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tokens", default="128")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()

    flags = ["--device", given.device, "--temp", "0", "--draft", "off", "-n", given.tokens]
    commands = {
        "program": [given.program, "chat", "-m", given.model, *flags, "-p", PROMPT],
        "Python": [sys.executable, "-c", SCRIPT, given.model, given.device, PROMPT, given.tokens],
    }
    runs = [{name: measure(commands[name]) for name in commands} for _ in range(given.rounds)]
    medians = {}
    for name in commands:
        rates = sorted(run[name][1] for run in runs)
        medians[name] = statistics.median(rates)
        print(
            f"{name}: {runs[0][name][0]} tokens at {medians[name]:.1f}/s"
            f" (from {rates[0]:.1f} to {rates[-1]:.1f})"
        )
    print(f"Python has {medians['Python'] / medians['program']:.1%} of the program's speed")


if __name__ == "__main__":
    main()
