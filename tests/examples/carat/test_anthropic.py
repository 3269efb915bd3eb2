"""The Messages API, through Anthropic's own client, which checks each body against the spec."""

import json
import unittest
from itertools import groupby

import anthropic
from server import ANSWER, CHAT, MESSAGES, PORT, QUESTION, Server, user

SUM = user(QUESTION)
TIDE = {"name": "tide", "description": "Tide height.", "input_schema": PORT}
THINKING = {"type": "enabled", "budget_tokens": 1024}


def client_of(server, key="none"):
    return anthropic.Anthropic(
        base_url=f"http://127.0.0.1:{server.port}",
        api_key=key,
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        _strict_response_validation=True,
    )


def text(words):
    return {"type": "text", "text": words}


class AnthropicTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(Server("demo", "--temp", 0))
        cls.client = cls.enterClassContext(client_of(cls.server))

    def plain(self, messages, max_tokens=200, **options):
        return self.client.messages.create(
            model="any", messages=messages, max_tokens=max_tokens, **options
        )

    def streamed(self, messages, max_tokens=200, **options):
        with self.client.messages.stream(
            model="any", messages=messages, max_tokens=max_tokens, **options
        ) as stream:
            return stream.get_final_message()

    def count(self, messages, **options):
        return self.client.messages.count_tokens(
            model="any", messages=messages, **options
        ).input_tokens

    def test_a_plain_answer(self):
        usage = self.server.post(CHAT, messages=SUM)["usage"]
        for ask in (self.plain, self.streamed):
            for messages in (
                SUM,
                user([text(QUESTION) | {"cache_control": {"type": "ephemeral"}}]),
            ):
                message = ask(messages)
                self.assertEqual([block.text for block in message.content], [ANSWER])
                self.assertEqual((message.stop_reason, message.stop_sequence), ("end_turn", None))
                self.assertEqual(message.usage.output_tokens, usage["completion_tokens"])
        self.assertEqual(self.count(SUM), usage["prompt_tokens"])

    def test_input_tokens_leave_out_those_in_the_cache(self):
        system = "You are a careful assistant. " * 20
        total = self.count(SUM, system=system)
        self.assertEqual(self.plain(SUM, system=system).usage.input_tokens, total)
        header = text("x-anthropic-billing-header: cch=1;")
        for ask in (self.plain, self.streamed):
            usage = ask(SUM, system=[header, text(system)]).usage
            self.assertGreater(usage.cache_read_input_tokens, 0)
            self.assertEqual(usage.input_tokens + usage.cache_read_input_tokens, total)

    def test_a_tool_loop(self):
        for ask in (self.plain, self.streamed):
            for thinking, thought in (({"type": "disabled"}, []), (THINKING, ["thinking"])):
                messages = user("Tide at Brest?")
                first = ask(messages, tools=[TIDE], thinking=thinking)
                self.assertEqual([block.type for block in first.content], [*thought, "tool_use"])
                self.assertTrue(all(block.signature for block in first.content[:-1]))
                call = first.content[-1]
                self.assertEqual(
                    (first.stop_reason, call.name, call.input),
                    ("tool_use", "tide", {"port": "Brest"}),
                )
                messages.append({"role": "assistant", "content": first.content})
                messages += user(
                    [{"type": "tool_result", "tool_use_id": call.id, "content": "4.2 m"}]
                )
                second = ask(messages, tools=[TIDE], thinking=thinking)
                self.assertEqual(second.content[-1].text, "The result is 4.2 m.")

    def test_blocks_make_the_prompt_that_chat_makes(self):
        document = {"type": "document", "source": {"type": "text", "data": "Notes."}}
        call = {"type": "tool_use", "id": "a", "name": "tide", "input": {"port": "Brest"}}
        result = {
            "type": "tool_result",
            "tool_use_id": "a",
            "content": [text("no")],
            "is_error": True,
        }
        turns = [
            *user([document]),
            *user("Tide?"),
            {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, call]},
            *user([result, text("Go on.")]),
        ]
        function = {"name": "tide", "arguments": '{"port":"Brest"}'}
        messages = [
            {"role": "system", "content": "Be brief.\n\nBe kind."},
            *user("Notes.\n\nTide?"),
            {"role": "assistant", "tool_calls": [{"function": function}]},
            {"role": "tool", "content": "Error:\n\nno"},
            *user("Go on."),
        ]
        tokens = self.server.post("/apply-template", messages=messages)["tokens"]
        self.assertEqual(
            self.count(turns, system=[text("Be brief."), text("Be kind.")]), len(tokens)
        )

    def test_the_order_of_events(self):
        fields = {"messages": user("Tide at Brest?"), "tools": [TIDE], "thinking": THINKING}
        events = self.server.post(MESSAGES, max_tokens=200, stream=True, **fields)
        names = (event.get("delta", {}).get("type", event["type"]) for event in events)
        self.assertEqual(
            " ".join(name for name, _ in groupby(name for name in names if name != "ping")),
            "message_start content_block_start thinking_delta signature_delta content_block_stop "
            "content_block_start input_json_delta content_block_stop message_delta message_stop",
        )
        self.assertEqual(events[0]["message"]["usage"]["input_tokens"], self.count(**fields))
        deltas = [
            event["delta"] for event in events if event.get("index") == 1 and "delta" in event
        ]
        self.assertGreater(len(deltas), 1)
        self.assertEqual(
            json.loads("".join(one["partial_json"] for one in deltas)), {"port": "Brest"}
        )

    def test_why_an_answer_ends(self):
        for ask in (self.plain, self.streamed):
            message = ask(SUM, stop_sequences=["never", " ="])
            self.assertEqual(
                (message.content[0].text, message.stop_reason, message.stop_sequence),
                ("23 + 45", "stop_sequence", " ="),
            )
            self.assertEqual(ask(SUM, max_tokens=2).stop_reason, "max_tokens")
            cut_call = ask(user("Tide at Brest?"), tools=[TIDE], max_tokens=10)
            self.assertEqual(cut_call.stop_reason, "max_tokens")
        full = self.plain(user("7" * 1000), extra_body={"ignore_eos": True})
        self.assertEqual(full.stop_reason, "model_context_window_exceeded")

    def test_a_last_assistant_message_is_continued(self):
        for ask in (self.plain, self.streamed):
            message = ask([*SUM, {"role": "assistant", "content": "23 + 45 ="}])
            self.assertEqual(message.content[0].text, " 68.")

    def test_the_thinking_budget(self):
        whole, _ = self.plain(SUM, thinking=THINKING).content
        short, answer = self.plain(SUM, thinking=THINKING | {"budget_tokens": 4}).content
        self.assertLess(len(short.thinking), len(whole.thinking) / 2)
        self.assertEqual(answer.type, "text")

    def test_tool_choice_and_a_format(self):
        bell = {"name": "bell", "input_schema": {"type": "object", "additionalProperties": False}}
        for tools, choice in (
            ([bell], {"type": "any"}),
            ([TIDE, bell], {"type": "tool", "name": "bell"}),
        ):
            call = self.streamed(SUM, tools=tools, tool_choice=choice).content[0]
            self.assertEqual((call.name, call.input), ("bell", {}))
        message = self.plain(user("Tide at Brest?"), 20, tools=[TIDE], tool_choice={"type": "none"})
        self.assertNotIn("tool_use", [block.type for block in message.content])
        config = {"format": {"type": "json_schema", "schema": {"const": {"a": 1}}}}
        self.assertEqual(
            json.loads(self.plain(SUM, output_config=config).content[0].text), {"a": 1}
        )

    def test_models(self):
        self.assertEqual([model.id for model in self.client.models.list()], ["carat-demo"])

    def test_errors_have_anthropics_form(self):
        pdf = {"type": "document", "source": {"type": "base64", "data": ""}}
        for complaint, messages, options in [
            (r"^prompt is too long: \d+ tokens > 1024 maximum", user("7" * 1024), {"stream": True}),
            ("max_tokens: expected", SUM, {"extra_body": {"max_tokens": None}}),
            ("messages: expected", [], {"system": "Be brief."}),
            ("web_search_20250305", SUM, {"tools": [{"type": "web_search_20250305", "name": "s"}]}),
            ("PDF", user([pdf]), {}),
            (r"content\[0\].type.*'tool_use'", user([{"type": "tool_use"}]), {}),
        ]:
            with self.subTest(complaint), self.assertRaises(anthropic.BadRequestError) as caught:
                self.plain(messages, **options)
            body = caught.exception.body
            self.assertEqual(
                (body["type"], body["error"]["type"]), ("error", "invalid_request_error")
            )
            self.assertRegex(body["error"]["message"], complaint)
        self.assertGreater(self.count(user("7" * 5000)), 5000)

    def test_the_key(self):
        server = self.enterContext(Server("demo", "--api-key", "secret"))
        with client_of(server, "secret") as client:
            self.assertGreater(
                client.messages.count_tokens(model="any", messages=SUM).input_tokens, 0
            )
        with (
            client_of(server) as client,
            self.assertRaises(anthropic.AuthenticationError) as caught,
        ):
            client.models.list()
        self.assertEqual(caught.exception.body["error"]["type"], "authentication_error")
