"""`carat serve --cache-dir` across restarts and kills. CARAT_KILLS sets the number of kills."""

import http.client
import json
import os
import random
import threading
import time
import unittest

from server import Server, user, wait_until
from support import TIMEOUT, ProgramTest, twin

KILLS = int(os.environ.get("CARAT_KILLS", 4))
EXACT = ("-b", 8)  # so few rows have the same bits however they are combined


def ask(server, system, question="Why?"):
    """Returns the log probabilities of an answer, and how many tokens were cached."""
    body = {
        "messages": [{"role": "system", "content": system}, *user(question)],
        "max_tokens": 3,
        "temperature": 0,
        "ignore_eos": True,
        "logprobs": True,
        "top_logprobs": 3,
    }
    answer = json.loads(server.fetch("/v1/chat/completions", body).text)
    cached = answer["usage"]["prompt_tokens_details"]["cached_tokens"]
    return answer["choices"][0]["logprobs"]["content"], cached


class CacheDirTest(ProgramTest):
    def serve(self, *flags):
        return Server(twin(), *EXACT, "--cache-dir", self.folder / "cache", *flags)

    def test_a_prompt_is_cached_after_a_restart(self):
        system, question = "7" * 300, "8" * 200
        with self.serve() as server:
            expected, cached = ask(server, system, question)
            self.assertTrue(expected)
            self.assertEqual(cached, 0)
            server.process.terminate()
            self.assertEqual(server.process.wait(TIMEOUT), 0)
        with self.serve() as server:
            self.assertEqual(ask(server, system)[1], 256)
            self.assertEqual(ask(server, system, question), (expected, 512))

    def test_kills_leave_no_wrong_answer_and_no_litter(self):
        systems = [digit * 140 for digit in "12345"]
        with Server(twin(), *EXACT) as server:
            start = time.monotonic()
            expected = {system: ask(server, system)[0] for system in systems}
            seconds_each = (time.monotonic() - start) / len(systems)

        # The budget holds only some of the prompts, so files are always being written and removed.
        rng = random.Random(1)
        budget = ("--cache-dir-size", "3M")
        for _ in range(KILLS):
            with self.serve(*budget) as server:
                killer = threading.Timer(rng.uniform(0, 3 * seconds_each), server.process.kill)
                killer.start()
                with self.assertRaises((OSError, http.client.HTTPException)):
                    for system in rng.choices(systems, k=10_000):
                        self.assertEqual(ask(server, system)[0], expected[system])
                killer.join()
                self.assertNotIn("damaged", server.process.stderr.read())
            files = list((self.folder / "cache").iterdir())
            self.assertLessEqual(sum(file.stat().st_size for file in files), 3 << 20)

        with self.serve(*budget) as server:
            for system in systems:
                self.assertEqual(ask(server, system)[0], expected[system])
            wait_until(lambda: {f.suffix for f in self.folder.glob("cache/*")} == {".carat-kv"})

    def test_bad_flags_are_refused(self):
        serve = ("serve", "-m", twin(), "--port", 0, "--device", "cpu")
        self.assertIn("--cache-dir", self.refused(*serve, "--cache-dir-size", "1G", code=2))
        self.assertIn("--cache-dir", self.refused(*serve, "--cache-dir", "", code=2))
        self.assertIn("a-file", self.refused(*serve, "--cache-dir", self.write("a-file", b"")))


if __name__ == "__main__":
    unittest.main()
