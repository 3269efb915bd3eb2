"""64 clients of all three protocols, some of whom hang up, on a cache too small for them all.

It lasts a few seconds, or CARAT_SOAK_SECONDS.
"""

import os
import random
import re
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from server import CHAT, MESSAGES, RESPONSES, Server, user

SECONDS = float(os.environ.get("CARAT_SOAK_SECONDS", 4))
CLIENTS = 64
CACHE_MIB = 12
ANSWERS = {
    "What is 23 + 45?": "23 + 45 = 68.",
    "add 58 and 67": "58 + 67 = 125.",
    "76+19": "76 + 19 = 95.",
    "What does umbrella mean?": (
        "The word umbrella means a lightweight handheld collapsible canopy."
    ),
}


def resident_mib(process):
    return (
        int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


# For each protocol, these make a request from a history, find the text in a response together with
# the messages that go into the history, and find the piece of text in an event of a stream.


def chat_request(history, thinks):
    return {"messages": history, "reasoning_effort": "low" if thinks else "none"}


def chat_answer(body):
    message = body["choices"][0]["message"]
    return message["content"], [message]


def chat_piece(event):
    return event["choices"][0]["delta"].get("content") or ""


def responses_request(history, thinks):
    return {"input": history, "reasoning": {"effort": "low" if thinks else "none"}}


def responses_answer(body):
    return body["output"][-1]["content"][0]["text"], body["output"]


def responses_piece(event):
    return event["delta"] if event["type"] == "response.output_text.delta" else ""


def messages_request(history, thinks):
    thinking = {"type": "adaptive" if thinks else "disabled"}
    return {"messages": history, "max_tokens": 500, "thinking": thinking}


def messages_answer(body):
    return body["content"][-1]["text"], [{"role": "assistant", "content": body["content"]}]


def messages_piece(event):
    return event.get("delta", {}).get("text", "")


PROTOCOLS = [
    (CHAT, chat_request, chat_answer, chat_piece),
    (RESPONSES, responses_request, responses_answer, responses_piece),
    (MESSAGES, messages_request, messages_answer, messages_piece),
]


def abandon(server, path, fields, rng):
    with server.begin(path, stream=rng.random() < 0.7, **fields) as client:
        if rng.random() < 0.5:
            time.sleep(rng.random())
        else:
            client.settimeout(None)
            with client.makefile("rb") as stream:
                stream.read(rng.randrange(2000))


def converse(server, seed, deadline):
    """Returns how many answers were right, how many were abandoned, and the wrong ones."""
    rng = random.Random(seed)
    right, abandoned, wrong = 0, 0, []
    path, make_request, read_answer, read_piece = PROTOCOLS[seed % len(PROTOCOLS)]
    history = []
    while time.monotonic() < deadline:
        if len(history) > 10:
            history = []
        question = rng.choice(list(ANSWERS))
        fields = make_request(history + user(question), thinks=rng.random() < 0.5)
        if rng.random() < 0.25:
            abandon(server, path, fields, rng)
            abandoned += 1
            continue
        if rng.random() < 0.5:
            text = "".join(map(read_piece, server.post(path, stream=True, **fields)))
            messages = [{"role": "assistant", "content": text}]
        else:
            text, messages = read_answer(server.post(path, **fields))
        if text == ANSWERS[question]:
            right += 1
        else:
            wrong.append((fields, messages))
        history += user(question) + messages
    return right, abandoned, wrong


class SoakTest(unittest.TestCase):
    def test_answers_stay_right_and_memory_level(self):
        server = self.enterContext(Server("demo", "--temp", 0, "--cache", f"{CACHE_MIB}M"))
        deadline = time.monotonic() + SECONDS
        memory = []
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(converse, server, seed, deadline) for seed in range(CLIENTS)]
            for _ in range(10):
                time.sleep(SECONDS / 10)
                memory.append(round(resident_mib(server.process), 1))
                self.assertLessEqual(server.metrics()["cache_used_bytes"], CACHE_MIB << 20)
        right, abandoned, wrong = zip(*(client.result() for client in clients), strict=True)
        server.wait_for(running=0)
        metrics = server.metrics()
        print(f"{sum(right)} right, {sum(abandoned)} abandoned; resident MiB: {memory}; {metrics}")

        self.assertEqual(sum(wrong, []), [])
        self.assertGreater(min(sum(right), sum(abandoned)), 0)
        self.assertEqual(metrics["cache_used_bytes"], metrics["cache_reusable_bytes"])
        if SECONDS >= 60:  # a shorter run is all warming up
            self.assertGreater(min(metrics["preemptions_total"], metrics["tokens_cached_total"]), 0)
            self.assertLess(max(memory[5:]), 1.1 * max(memory[:5]))
