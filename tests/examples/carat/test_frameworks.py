"""Agent frameworks and lm-eval against the bundled model, with their default settings.

`./run test --full` runs this, with the packages in .ci/frameworks.txt. The frameworks read their
settings when they are imported, so each test imports its own.
"""

import asyncio
import json
import os
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from server import ANSWER, QUESTION, Server, user

TIDE_QUESTION, TIDE_ANSWER = "Tide at Brest?", "The result is 4.2 m."
TOO_LONG = "7" * 2000
OFFLINE = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}
other_hosts = []


def allow_only_loopback(event, arguments):
    """An audit hook that stops any look-up of another host, and any connection to one."""
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        other_hosts.append(host)
        raise PermissionError(f"the test may not contact {host}")


def tide(port: str) -> str:
    """Tide height."""
    return "4.2 m" if port == "Brest" else "unknown"


class FrameworksTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        server = cls.enterClassContext(Server("demo", "--temp", 0))
        cls.url = f"http://127.0.0.1:{server.port}"
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        settings = OFFLINE | {
            "HOME": str(cls.folder),
            "PATH": os.defpath,
            "OPENAI_BASE_URL": f"{cls.url}/v1",
            "OPENAI_API_KEY": "none",
            "ANTHROPIC_BASE_URL": cls.url,
            "ANTHROPIC_API_KEY": "none",
        }
        cls.enterClassContext(mock.patch.dict(os.environ, settings, clear=True))
        sys.addaudithook(allow_only_loopback)

    def tearDown(self):
        self.assertEqual(other_hosts, [])

    def test_pydantic_ai(self):
        from pydantic_ai import Agent

        async def check(model):
            self.assertEqual((await Agent(model).run(QUESTION)).output, ANSWER)
            agent = Agent(model, tools=[tide])
            self.assertEqual((await agent.run(TIDE_QUESTION)).output, TIDE_ANSWER)
            async with agent.run_stream(TIDE_QUESTION) as stream:
                self.assertEqual(await stream.get_output(), TIDE_ANSWER)

        for provider in ("openai", "openai-chat", "anthropic"):
            with self.subTest(provider):
                asyncio.run(check(f"{provider}:carat"))

    def test_openai_agents(self):
        from agents import Agent, Runner, function_tool

        async def check():
            self.assertEqual((await Runner.run(Agent("plain"), QUESTION)).final_output, ANSWER)
            agent = Agent("pilot", tools=[function_tool(tide)])
            self.assertEqual((await Runner.run(agent, TIDE_QUESTION)).final_output, TIDE_ANSWER)
            run = Runner.run_streamed(agent, TIDE_QUESTION)
            self.assertTrue([event async for event in run.stream_events()])
            self.assertEqual(run.final_output, TIDE_ANSWER)

        asyncio.run(check())

    def test_langchain(self):
        from langchain.agents import create_agent
        from langchain.chat_models import init_chat_model
        from langchain_core.exceptions import ContextOverflowError

        for provider, options in [
            ("openai", {}),
            ("openai", {"use_responses_api": True}),
            ("anthropic", {}),
        ]:
            with self.subTest(provider, **options):
                model = init_chat_model(f"{provider}:carat", **options)
                self.assertEqual(model.invoke(QUESTION).text, ANSWER)
                self.assertEqual("".join(chunk.text for chunk in model.stream(QUESTION)), ANSWER)
                agent, question = create_agent(model, [tide]), {"messages": user(TIDE_QUESTION)}
                self.assertEqual(agent.invoke(question)["messages"][-1].text, TIDE_ANSWER)
                pieces = [piece.text for piece, _ in agent.stream(question, stream_mode="messages")]
                self.assertEqual("".join(pieces), "4.2 m" + TIDE_ANSWER)
                self.assertRaises(ContextOverflowError, model.invoke, TOO_LONG)

    def test_litellm_raises_its_overflow_error(self):
        import litellm

        for model in ("openai/carat", "anthropic/carat"):
            with self.subTest(model):
                reply = litellm.completion(model, user(QUESTION))
                self.assertEqual(reply.choices[0].message.content, ANSWER)
                with self.assertRaises(litellm.ContextWindowExceededError):
                    litellm.completion(model, user(TOO_LONG))

    def test_lm_eval_scores_a_log_likelihood_task(self):
        import lm_eval

        sums = [(23, 45), (58, 67), (76, 19), (12, 30)]
        rows = [
            {
                "sum": f"{a} + {b}",
                "choices": [f"{a + b + i - right}." for i in range(4)],
                "right": right,
            }
            for right, (a, b) in enumerate(sums)
        ]
        data = self.folder / "sums.jsonl"
        data.write_text("\n".join(map(json.dumps, rows)))
        task = {
            "task": "sums",
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(data)}},
            "test_split": "test",
            "output_type": "multiple_choice",
            "doc_to_text": "What is {{sum}}?\nmodel\n{{sum}} =",
            "doc_to_choice": "choices",
            "doc_to_target": "right",
            "metric_list": [{"metric": "acc"}],
        }
        arguments = {"base_url": f"{self.url}/v1/completions", "model": "carat", "max_length": 1024}
        report = lm_eval.simple_evaluate("local-completions", arguments, [task], bootstrap_iters=0)
        self.assertEqual(report["results"]["sums"]["acc,none"], 1)
