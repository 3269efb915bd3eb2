"""The Responses API, through OpenAI's own client, which checks each body against the spec."""

import json
import unittest
from itertools import groupby

import openai
import pydantic
from server import ANSWER, CHAT, PORT, QUESTION, RESPONSES, Server, user

TIDE = {"type": "function", "name": "tide", "description": "Tide height.", "parameters": PORT}


class ResponsesTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(Server("demo", "--temp", 0))
        cls.client = cls.enterClassContext(cls.server.client(_strict_response_validation=True))

    def plain(self, given, **options):
        return self.client.responses.create(model="any", input=given, **options)

    def streamed(self, given, **options):
        with self.client.responses.stream(model="any", input=given, **options) as stream:
            return stream.get_final_response()

    def count(self, given, **options):
        return self.client.responses.input_tokens.count(input=given, **options).input_tokens

    def test_a_plain_answer(self):
        for ask in (self.plain, self.streamed):
            for given in (
                QUESTION,
                user(QUESTION),
                user([{"type": "input_text", "text": QUESTION}]),
            ):
                response = ask(given, metadata={"a": "b"})
                self.assertEqual((response.status, response.output_text), ("completed", ANSWER))
                self.assertEqual((response.metadata, response.store), ({"a": "b"}, False))
        usage = self.server.post(CHAT, messages=user(QUESTION))["usage"]
        self.assertEqual(response.usage.total_tokens, usage["total_tokens"])
        self.assertEqual(
            (response.usage.input_tokens, self.count(QUESTION)), (usage["prompt_tokens"],) * 2
        )

    def test_a_tool_loop(self):
        for ask in (self.plain, self.streamed):
            for effort, thought in (("none", []), ("high", ["reasoning"])):
                options = {"tools": [TIDE], "reasoning": {"effort": effort}}
                items = user("Tide at Brest?")
                output = ask(items, **options).output
                self.assertEqual([item.type for item in output], [*thought, "function_call"])
                call = output[-1]
                self.assertEqual(
                    (call.name, json.loads(call.arguments)), ("tide", {"port": "Brest"})
                )
                result = {
                    "type": "function_call_output",
                    "call_id": call.call_id,
                    "output": "4.2 m",
                }
                response = ask([*items, *output, result], **options)
                self.assertEqual(response.output_text, "The result is 4.2 m.")
                self.assertEqual(
                    response.usage.output_tokens_details.reasoning_tokens > 0, bool(thought)
                )

    def test_items_make_the_prompt_that_chat_makes(self):
        calls = [{"name": "tide", "arguments": f'{{"port":"{port}"}}'} for port in "AB"]
        items = [
            {"role": "developer", "content": "Be kind."},
            *user("Tides?"),
            {
                "type": "reasoning",
                "summary": [],
                "content": [{"type": "reasoning_text", "text": "Hm."}],
            },
            *(
                {"type": "function_call", "call_id": f"c{i}", **call}
                for i, call in enumerate(calls)
            ),
            *(
                {"type": "function_call_output", "call_id": f"c{i}", "output": "1 m"}
                for i in (1, 0)
            ),
        ]
        chat_calls = [{"id": f"c{i}", "function": call} for i, call in enumerate(calls)]
        messages = [
            {"role": "system", "content": "Be brief.\n\nBe kind."},
            *user("Tides?"),
            {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": chat_calls},
            *({"role": "tool", "tool_call_id": f"c{i}", "content": "1 m"} for i in (1, 0)),
        ]
        tokens = self.server.post("/apply-template", messages=messages, tools=[{"function": TIDE}])[
            "tokens"
        ]
        self.assertEqual(self.count(items, instructions="Be brief.", tools=[TIDE]), len(tokens))

    def test_the_order_of_events(self):
        def item(kind, has_part=True):
            inner = [f"{kind}.delta", f"{kind}.done"]
            inner = ["content_part.added", *inner, "content_part.done"] if has_part else inner
            return ["output_item.added", *inner, "output_item.done"]

        for question, last in [
            (QUESTION, item("output_text")),
            ("Tide at Brest?", item("function_call_arguments", has_part=False)),
        ]:
            options = {"tools": [TIDE], "reasoning": {"effort": "low"}}
            events = self.server.post(RESPONSES, input=question, stream=True, **options)
            names = [
                name
                for name, _ in groupby(event["type"].removeprefix("response.") for event in events)
            ]
            self.assertEqual(
                names, ["created", "in_progress", *item("reasoning_text"), *last, "completed"]
            )
            self.assertEqual(
                [event["sequence_number"] for event in events], list(range(len(events)))
            )
            output = events[-1]["response"]["output"]
            self.assertEqual(
                [one["item"] for one in events if one["type"].endswith("item.done")], output
            )
            for whole in output:
                pieces = [
                    one["delta"]
                    for one in events
                    if "delta" in one and one["item_id"] == whole["id"]
                ]
                self.assertGreater(len(pieces), 1)
                self.assertEqual(
                    "".join(pieces), whole.get("arguments") or whole["content"][0]["text"]
                )

    def test_the_token_limit_leaves_it_incomplete(self):
        response = self.plain(QUESTION, max_output_tokens=3)
        self.assertEqual((response.status, response.output[0].status), ("incomplete", "incomplete"))
        self.assertEqual(response.incomplete_details.reason, "max_output_tokens")
        *_, last = self.plain("Tide at Brest?", tools=[TIDE], max_output_tokens=10, stream=True)
        (call,) = last.response.output
        self.assertEqual(
            (last.type, call.name, call.status), ("response.incomplete", "tide", "incomplete")
        )

    def test_a_parsed_format(self):
        class Sum(pydantic.BaseModel):
            total: int = pydantic.Field(ge=0, lt=100)

        response = self.client.responses.parse(model="any", input=QUESTION, text_format=Sum)
        self.assertIsInstance(response.output_parsed, Sum)

    def test_tool_choice_and_namespaces(self):
        bell = {"type": "function", "name": "bell"}
        for choice in (bell, {"type": "allowed_tools", "mode": "required", "tools": [bell]}):
            call = self.plain("Tide at Brest?", tools=[TIDE, bell], tool_choice=choice).output[0]
            self.assertEqual((call.name, call.namespace), ("bell", None))
        ship = {"type": "namespace", "name": "ship", "description": "", "tools": [bell]}
        for ask in (self.plain, self.streamed):
            call = ask(QUESTION, tools=[ship], tool_choice="required").output[0]
            self.assertEqual((call.name, call.namespace), ("bell", "ship"))

    def test_logprobs(self):
        for ask in (self.plain, self.streamed):
            response = ask(QUESTION, include=["message.output_text.logprobs"], top_logprobs=2)
            entries = response.output[0].content[0].logprobs
            self.assertEqual("".join(entry.token for entry in entries), ANSWER)
            self.assertEqual({len(entry.top_logprobs) for entry in entries}, {2})

    def test_what_needs_state_or_hosting_is_refused_by_name(self):
        for name, given, options in [
            ("previous_response_id", QUESTION, {"previous_response_id": "resp_1"}),
            ("conversation", QUESTION, {"conversation": "conv_1"}),
            ("background", QUESTION, {"background": True}),
            ("web_search", QUESTION, {"tools": [TIDE, {"type": "web_search"}]}),
            ("item_reference", [{"id": "msg_1"}], {}),
            ("input_file", user([{"type": "input_file", "file_id": "file_1"}]), {}),
            ("input: expected", [], {}),
            ("maximum context length is 1024 tokens", "7" * 1024, {"stream": True}),
        ]:
            with self.subTest(name), self.assertRaisesRegex(openai.BadRequestError, name):
                self.plain(given, **options)
