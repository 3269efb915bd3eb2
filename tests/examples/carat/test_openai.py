"""`carat serve` with the bundled model, through OpenAI's own client."""

import json
import math
import unittest
from typing import Literal

import openai
import pydantic
from server import CHAT, PORT, Server, user

SUM = user("What is 23 + 45?")
TIDE = {
    "type": "function",
    "function": {
        "name": "tide",
        "description": "Tide height.",
        "parameters": PORT,
    },
}


class OpenAITest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        # With drafts of a fixed length, usage does not depend on timing.
        cls.server = cls.enterClassContext(Server("demo", "--temp", 0, "--draft", 2))
        cls.client = cls.enterClassContext(cls.server.client(_strict_response_validation=True))

    def chat(self, messages, **options):
        return self.client.chat.completions.create(model="any", messages=messages, **options)

    def streamed(self, messages, **options):
        """What the client makes of the events."""
        with self.client.chat.completions.stream(
            model="any", messages=messages, **options
        ) as stream:
            return stream.get_final_completion()

    def test_a_plain_answer(self):
        reply = self.chat(SUM)
        self.assertEqual((reply.object, reply.model), ("chat.completion", "carat-demo"))
        self.assertEqual(reply.choices[0].message.content, "23 + 45 = 68.")
        self.assertEqual(reply.choices[0].finish_reason, "stop")
        usage = reply.usage
        self.assertEqual(usage.total_tokens, usage.prompt_tokens + usage.completion_tokens)
        parts = user([{"type": "text", "text": "What is 23 + 45?"}])
        self.assertEqual(self.chat(parts).usage, usage)

    def test_a_stream_adds_up_to_the_plain_answer(self):
        messages = user("Repeat: Un café, 5 € naïve 🦙")
        *chunks, last = self.chat(messages, stream=True, stream_options={"include_usage": True})
        pieces = [chunk.choices[0].delta.content or "" for chunk in chunks]
        self.assertEqual("".join(pieces), "Un café, 5 € naïve 🦙")
        self.assertGreater(len(pieces), 5)
        self.assertEqual(chunks[0].choices[0].delta.role, "assistant")
        self.assertEqual(chunks[-1].choices[0].finish_reason, "stop")
        self.assertEqual((last.choices, last.usage), ([], self.chat(messages).usage))

    def test_a_tool_loop(self):
        for ask in (self.chat, self.streamed):
            for effort in ("none", "high"):
                with self.subTest(ask=ask.__name__, effort=effort):
                    self.check_tool_loop(ask, tools=[TIDE], reasoning_effort=effort)

    def check_tool_loop(self, ask, **options):
        messages = user("Tide at Brest?")
        choice = ask(messages, **options).choices[0]
        (call,) = choice.message.tool_calls
        self.assertEqual(choice.finish_reason, "tool_calls")
        self.assertFalse(choice.message.content)
        self.assertEqual(call.function.name, "tide")
        self.assertEqual(json.loads(call.function.arguments), {"port": "Brest"})

        messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "4.2 m"}]
        reply = ask(messages, **options)
        message = reply.choices[0].message
        self.assertEqual(message.content, "The result is 4.2 m.")
        thought = "I should report the result.\n" if options["reasoning_effort"] == "high" else None
        self.assertEqual(getattr(message, "reasoning_content", None), thought)

    def test_tool_choice_overrules_the_model(self):
        message = self.chat(user("Tide at Brest?"), tools=[TIDE], tool_choice="none", max_tokens=30)
        self.assertIsNone(message.choices[0].message.tool_calls)
        bell = {"type": "function", "function": {"name": "bell"}}
        for tools, choice in (([bell], "required"), ([TIDE, bell], bell)):
            calls = self.chat(SUM, tools=tools, tool_choice=choice).choices[0].message.tool_calls
            self.assertEqual((calls[0].function.name, calls[0].function.arguments), ("bell", "{}"))

    def test_allowed_tools_narrow_the_choice(self):
        bell, horn = ({"type": "function", "function": {"name": name}} for name in ("bell", "horn"))
        for allowed in ([bell], [bell, horn]):
            choice = {
                "type": "allowed_tools",
                "allowed_tools": {"mode": "required", "tools": allowed},
            }
            reply = self.chat(user("Tide at Brest?"), tools=[TIDE, bell, horn], tool_choice=choice)
            name = reply.choices[0].message.tool_calls[0].function.name
            self.assertIn(name, [tool["function"]["name"] for tool in allowed])

    def test_arguments_come_in_pieces_only_when_that_is_asked_for(self):
        def pieces(server, **fields):
            chunks = server.post(
                CHAT, messages=user("Tide at Brest?"), tools=[TIDE], stream=True, **fields
            )
            return [
                call for one in chunks for call in one["choices"][0]["delta"].get("tool_calls", [])
            ]

        (whole,) = pieces(self.server)
        with Server("demo", "--temp", 0, "--tool-stream") as server:
            self.assertEqual(len(pieces(server, tool_stream=False)), 1)
            for first, *rest in (pieces(self.server, tool_stream=True), pieces(server)):
                self.assertEqual((first["type"], first["function"]["name"]), ("function", "tide"))
                self.assertEqual({(one["index"], "id" in one) for one in rest}, {(0, False)})
                joined = "".join(one["function"]["arguments"] for one in (first, *rest))
                self.assertEqual(joined, whole["function"]["arguments"])
        self.check_tool_loop(
            self.streamed, tools=[TIDE], reasoning_effort="high", extra_body={"tool_stream": True}
        )

    def test_a_long_call_is_not_silent(self):
        quote = self.server.post("/tokenize", content='<|"|>', parse_special=True)["tokens"][0]
        fields = {"tools": [TIDE], "tool_choice": "required", "logit_bias": {quote: -100}}
        chunks = self.server.post(CHAT, messages=SUM, stream=True, max_tokens=200, **fields)
        self.assertEqual(chunks[-1]["choices"][0]["finish_reason"], "length")
        self.assertGreater(len(chunks), 2 + 200 / 32)
        self.assertEqual(
            [chunk["choices"][0]["delta"] for chunk in chunks[1:]], [{}] * len(chunks[1:])
        )

    def test_a_long_key_is_not_silent_either(self):
        key = "7" * 200  # each digit is a token
        schema = {"properties": {key: {"const": 1}}, "required": [key]}
        tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
        fields = {"tools": [tool], "tool_choice": tool}
        *waiting, whole, _ = self.server.post(CHAT, messages=SUM, stream=True, **fields)
        (call,) = whole["choices"][0]["delta"]["tool_calls"]
        self.assertEqual(json.loads(call["function"]["arguments"]), {key: 1})
        self.assertGreater(len(waiting), 1 + len(key) / 32)

    def test_fields_that_the_spec_requires_even_when_they_are_null(self):
        reply = self.server.post(CHAT, messages=SUM, logprobs=True)["choices"][0]
        self.assertEqual((reply["message"]["refusal"], reply["logprobs"]["refusal"]), (None, None))
        *chunks, _ = self.server.post(
            CHAT, messages=SUM, stream=True, stream_options={"include_usage": True}
        )
        self.assertEqual({chunk["usage"] for chunk in chunks}, {None})

    def test_a_parsed_schema(self):
        class Term(pydantic.BaseModel):
            value: int = pydantic.Field(ge=0, lt=100)

        class Sum(pydantic.BaseModel):
            kind: Literal["sum", "product"]
            terms: list[Term] = pydantic.Field(min_length=2, max_length=2)
            note: str | None = pydantic.Field(max_length=12)

        for effort in ("none", "low"):
            reply = self.client.chat.completions.parse(
                model="any", messages=SUM, response_format=Sum, reasoning_effort=effort
            )
            self.assertIsInstance(reply.choices[0].message.parsed, Sum)

    def test_the_token_limit_inside_a_thought(self):
        choice = self.chat(SUM, reasoning_effort="medium", max_completion_tokens=8).choices[0]
        self.assertEqual((choice.message.content, choice.finish_reason), ("", "length"))
        self.assertTrue(choice.message.reasoning_content)

    def test_stop_strings(self):
        for ask in (self.chat, self.streamed):
            choice = ask(SUM, stop=["never", "5 = "]).choices[0]
            self.assertEqual((choice.message.content, choice.finish_reason), ("23 + 4", "stop"))

    def test_a_stop_string_ends_the_work_on_every_choice(self):
        before = self.server.metrics()["tokens_generated_total"]
        reply = self.chat(SUM, n=4, stop="=", max_tokens=200, extra_body={"ignore_eos": True})
        self.assertEqual([choice.message.content for choice in reply.choices], ["23 + 45 "] * 4)
        generated = self.server.metrics()["tokens_generated_total"] - before
        self.assertEqual(generated, reply.usage.completion_tokens)

    def test_an_overflow_has_the_words_that_clients_look_for(self):
        with self.assertRaises(openai.BadRequestError) as caught:
            self.chat(user("7" * 1024))
        for phrase in ("prompt is too long", "this model's maximum context length is 1024 tokens"):
            self.assertIn(phrase, caught.exception.body["message"])

    def test_choices_differ_and_a_seed_repeats_them(self):
        def texts(ask, seed):
            reply = ask(SUM, n=3, seed=seed, temperature=50, max_tokens=1, extra_body={"top_k": 0})
            return [(choice.index, choice.message.content) for choice in reply.choices]

        first = texts(self.chat, 1)
        self.assertEqual([index for index, _ in first], [0, 1, 2])
        self.assertEqual(len({text for _, text in first}), 3)
        self.assertEqual(texts(self.chat, 1), first)
        self.assertNotEqual(texts(self.chat, 100), first)

    def test_logprobs(self):
        for ask in (self.chat, self.streamed):
            entries = (
                ask(SUM, logprobs=True, top_logprobs=3, reasoning_effort="low")
                .choices[0]
                .logprobs.content
            )
            self.assertEqual(b"".join(bytes(entry.bytes) for entry in entries), b"23 + 45 = 68.")
            for entry in entries:
                self.assertEqual(len(entry.top_logprobs), 3)
                self.assertEqual(entry.top_logprobs[0].logprob, entry.logprob)
                self.assertTrue(
                    0.5 < sum(math.exp(top.logprob) for top in entry.top_logprobs) < 1.001
                )

    def test_logit_bias(self):
        (seven,) = json.loads(self.server.fetch("/tokenize", {"content": "7"}).text)["tokens"]
        reply = self.chat(SUM, logit_bias={seven: 100}, max_tokens=4)
        self.assertEqual(reply.choices[0].message.content, "7777")

    def test_a_second_turn_reuses_the_first(self):
        messages = [{"role": "system", "content": "You are a careful assistant. " * 20}, *SUM]
        first = self.chat(messages)
        second = self.chat([*messages, first.choices[0].message, *user("add 58 and 67")])
        self.assertEqual(second.choices[0].message.content, "58 + 67 = 125.")
        self.assertEqual(first.usage.prompt_tokens_details.cached_tokens, 0)
        cached = second.usage.prompt_tokens_details.cached_tokens
        self.assertGreater(cached, max(first.usage.prompt_tokens - 64, 0))

    def test_drafted_tokens_are_counted(self):
        plain = self.chat(SUM).choices[0].message.content
        with Server("demo", "--temp", 0, "-md", "demo", "--draft", 3) as server:
            client = self.enterContext(server.client())
            replies = [
                client.chat.completions.create(model="any", messages=SUM),
                client.completions.create(model="any", prompt="What is", max_tokens=20),
            ]
            metrics = server.metrics()
        self.assertEqual(replies[0].choices[0].message.content, plain)
        counts = [reply.usage.completion_tokens_details for reply in replies]
        accepted = [count.accepted_prediction_tokens for count in counts]
        rejected = [count.rejected_prediction_tokens for count in counts]
        self.assertGreater(accepted[0], 0)
        self.assertEqual(metrics["tokens_accepted_total"], sum(accepted))
        self.assertEqual(metrics["tokens_drafted_total"], sum(accepted + rejected))

    def test_completions(self):
        def ids(text):
            return json.loads(self.server.fetch("/tokenize", {"prompt": text}).text)["tokens"]

        # This client is not strict, since OpenAI's types lack a stream's null `finish_reason`.
        client = self.enterContext(self.server.client())

        def complete(prompt, **options):
            return client.completions.create(model="any", prompt=prompt, **options)

        turn = [105, *ids("user\nWhat is 23 + 45?"), 106, *ids("\n"), 105, *ids("model\n")]
        reply = complete(turn, logprobs=2)
        choice = reply.choices[0]
        self.assertEqual((choice.text, choice.finish_reason), ("23 + 45 = 68.", "stop"))
        self.assertEqual(reply.usage.prompt_tokens, len(turn) + 1)
        self.assertEqual("".join(choice.logprobs.tokens), choice.text)
        self.assertEqual(choice.logprobs.text_offset[-1], len(choice.text) - 1)
        self.assertEqual(
            "".join(chunk.choices[0].text for chunk in complete(turn, stream=True)), choice.text
        )
        self.assertEqual(len(complete(["one", "two"], n=2, max_tokens=1).choices), 4)

    def test_models(self):
        (model,) = self.client.models.list().data
        self.assertEqual(self.client.models.retrieve("carat-demo"), model)
        self.assertRaises(openai.NotFoundError, self.client.models.retrieve, "other")

    def test_errors_say_what_is_wrong(self):
        schema = {"name": "s", "schema": {"type": "array", "uniqueItems": True}, "strict": True}
        document = user([{"type": "file", "file": {"file_id": "1"}}])
        cases = [
            (
                "uniqueItems",
                SUM,
                {"response_format": {"type": "json_schema", "json_schema": schema}},
            ),
            ("context of 1024", user("7" * 1024), {"stream": True}),
            ("temperature", SUM, {"temperature": -1}),
            ("n: expected", SUM, {"n": 0}),
            ("messages: expected", [], {}),
            (r"messages\[0\].role", [{"role": "cat", "content": ""}], {}),
            (r"content\[0\].type", document, {}),
            ("not declared", SUM, {"tools": [TIDE], "tool_choice": {"function": {"name": "x"}}}),
        ]
        for complaint, messages, options in cases:
            with self.subTest(complaint), self.assertRaises(openai.BadRequestError) as caught:
                self.chat(messages, **options)
            self.assertRegex(caught.exception.body["message"], complaint)
            self.assertEqual(caught.exception.type, "invalid_request_error")
            is_context = complaint.startswith("context")
            self.assertEqual(
                caught.exception.code, "context_length_exceeded" if is_context else None
            )
