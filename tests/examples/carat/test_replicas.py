"""Two replicas behind the HAProxy configuration that carat ships."""

import json
import os
import shutil
import socket
import subprocess
import unittest
from pathlib import Path

from server import Endpoint, Server, user

CONFIGURATION = Path(__file__).parents[3] / "examples/carat/server/haproxy.cfg"
HAPROXY = shutil.which("haproxy", path=os.environ["PATH"] + ":/usr/sbin")
SYSTEM = [{"role": "system", "content": "You are a careful assistant."}]


@unittest.skipUnless(HAPROXY, "HAProxy is not installed")
class ReplicasTest(unittest.TestCase):
    def setUp(self):
        self.replicas = {
            name: self.enterContext(Server("demo", "--temp", 0, "-a", name)) for name in "AB"
        }
        listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        addresses = {
            f"CARAT_{name}": f"127.0.0.1:{one.port}" for name, one in self.replicas.items()
        }
        addresses["CARAT_PROXY"] = f"fd@{listener.fileno()}"
        command = [HAPROXY, "-q", "-n", "100", "-f", CONFIGURATION]
        haproxy = self.enterContext(
            subprocess.Popen(command, env=addresses, pass_fds=[listener.fileno()])
        )
        self.addCleanup(haproxy.kill)
        self.proxy = Endpoint(listener.getsockname()[1])

    def turn(self, messages, question, **fields):
        """Adds a question and its answer, and returns the name of the replica that gave it."""
        messages += user(question)
        response = self.proxy.fetch("/v1/chat/completions", {"messages": messages} | fields)
        self.assertEqual(response.status, 200, response.text)
        reply = json.loads(response.text)
        messages.append(reply["choices"][0]["message"])
        return reply["model"]

    def test_a_conversation_in_the_responses_api_stays_on_one_replica(self):
        def replica(given):
            return self.proxy.post("/v1/responses", input=given, max_output_tokens=1)["model"]

        questions = [f"add {i} and 20" for i in range(10)]
        homes = [replica(question) for question in questions]
        self.assertEqual(set(homes), {"A", "B"})
        for start in ([], SYSTEM):
            later = [replica(start + user(question) + user("76+19")) for question in questions]
            self.assertEqual(later, homes)

    def test_a_conversation_stays_on_one_replica_until_that_dies(self):
        for start in ([], SYSTEM):
            conversations = [list(start) for _ in range(10)]
            homes = [self.turn(one, f"add {i} and 20") for i, one in enumerate(conversations)]
            self.assertEqual(set(homes), {"A", "B"})
            self.assertEqual([self.turn(one, "76+19") for one in conversations], homes)
        keyed = {self.turn([], f"add {i} and 20", prompt_cache_key="k") for i in range(10)}
        self.assertEqual(len(keyed), 1)

        self.replicas["A"].process.kill()
        self.replicas["A"].process.wait()
        for one in conversations:
            self.assertEqual(self.turn(one, "What is 23 + 45?"), "B")
            self.assertEqual(one[-1]["content"], "23 + 45 = 68.")
