"""What agents, evaluation harnesses and the clients of other servers really send."""

import json
import math
import unittest

from server import ANSWER, CHAT, MESSAGES, PORT, QUESTION, RESPONSES, Server, user

COMPLETIONS = "/v1/completions"
SUM = user(QUESTION)
TURN = f"<|turn>user\n{QUESTION}<turn|>\n<|turn>model\n"
UNIQUE = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}


def function(schema, **fields):
    return {"type": "function", "function": {"name": "tide", "parameters": schema, **fields}}


def with_property(schema):
    return {"type": "object", "properties": {"a": schema}}


class DemoServerTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(Server("demo", "--temp", 0))

    def message(self, messages=SUM, **fields):
        return self.server.post(CHAT, messages=messages, **fields)["choices"][0]["message"]

    def complete(self, prompt, **fields):
        return self.server.post(COMPLETIONS, prompt=prompt, **fields)["choices"][0]

    def tokens(self, text, **fields):
        return self.server.post("/tokenize", content=text, **fields)["tokens"]

    def assert_refused(self, path, body, complaint):
        response = self.server.fetch(path, body)
        self.assertEqual(response.status, 400, response.text)
        self.assertIn(complaint, json.loads(response.text)["error"]["message"])


class SchemaTest(DemoServerTest):
    def requests(self, schema, **strict):
        """Yields each way to give a schema, as a tool's and as a format, in each protocol."""
        chat = {"messages": SUM, "max_tokens": 1}
        responses = {"input": SUM, "max_output_tokens": 1}
        flat = {"type": "json_schema", "name": "f", "schema": schema, **strict}
        yield CHAT, chat | {"tools": [function(schema, **strict)]}
        yield CHAT, chat | {"response_format": {"type": "json_schema", "json_schema": flat}}
        yield (
            RESPONSES,
            responses
            | {"tools": [{"type": "function", "name": "f", "parameters": schema, **strict}]},
        )
        yield RESPONSES, responses | {"text": {"format": flat}}
        yield MESSAGES, chat | {"tools": [{"name": "f", "input_schema": schema, **strict}]}
        yield MESSAGES, chat | {"output_config": {"format": flat}}

    def test_a_schema_is_strict_only_when_it_says_so(self):
        for strict in ({}, {"strict": False}, {"strict": None}):
            for path, body in self.requests(with_property(UNIQUE), **strict):
                self.assertEqual(self.server.fetch(path, body).status, 200, body)
        for path, body in self.requests(with_property(UNIQUE), strict=True):
            self.assert_refused(path, body, "uniqueItems")

    def test_no_unusual_keyword_refuses_a_request(self):
        for schema in [
            {"allOf": [with_property({"type": "string"}), {"required": ["b"]}]},
            {"type": "string", "format": "email", "pattern": r"^(?!\.)\S+@\S+$"},
            {"type": "object", "patternProperties": {"^x": {"type": "string"}}},
            {"type": "string", "minLength": 1, "maxLength": 120, "pattern": r"\S"},
            {"type": "object", "required": None},
            {"enum": ["a"], "enumDescriptions": ["The first."]},
            {"type": "array", "items": {"$ref": "#/$defs/Missing"}},
        ]:
            for path, body in self.requests(with_property(schema)):
                response = self.server.fetch(path, body)
                self.assertEqual(response.status, 200, response.text)

    def test_a_lax_schema_does_not_narrow_the_answer(self):
        schema = PORT | {"properties": {"port": {"type": "string", "pattern": r"^\S+$"}}}
        (call,) = self.message(user("Tide at Málaga?"), tools=[function(schema)])["tool_calls"]
        self.assertEqual(json.loads(call["function"]["arguments"]), {"port": "Málaga"})

        schema = with_property({"type": "object", "properties": {}}) | {"required": ["a"]}
        no_end = {token: -100 for end in ("}", "}}", "{}") for token in self.tokens(end)[-1:]}
        fields = {"tools": [function(schema)], "tool_choice": "required", "logit_bias": no_end}
        reply = self.server.post(CHAT, messages=SUM, max_tokens=30, **fields)
        self.assertEqual(reply["choices"][0]["finish_reason"], "length")

    def test_parameters_that_are_no_object_are_named(self):
        for schema in ([], "object", 1):
            body = {"messages": SUM, "tools": [function(schema)]}
            self.assert_refused(CHAT, body, "tools[0].function.parameters: expected a JSON Schema")


class HistoryTest(DemoServerTest):
    def test_a_damaged_tool_call_does_not_end_the_conversation(self):
        for name, arguments, result in [
            ("tide", '{"port":"Bre', "Error."),
            ("tide", '{"port":"\\ud83c"}', "half a pair: \ud83c"),
            ("tide", "[1]", None),
            ("", None, {"height": 4.2}),
            ("no such tool!", "{}", "\udf0a"),
        ]:
            call = {"name": name, "arguments": arguments}
            chat = [
                {
                    "role": "assistant",
                    "content": None,
                    "tool_calls": [{"id": "a", "function": call}],
                },
                {"role": "tool", "tool_call_id": "a", "content": result},
            ]
            items = [
                {"type": "function_call", "call_id": "a", **call},
                {"type": "function_call_output", "call_id": "a", "output": result},
            ]
            for start in (0, 1):  # the second leaves a result whose call was trimmed
                with self.subTest(call=call, start=start):
                    question = user("Tide at Brest?")[start:]
                    reply = self.message([*question, *chat[start:], *SUM], tools=[function(PORT)])
                    self.assertEqual(reply["content"], ANSWER)
                    response = self.server.post(RESPONSES, input=[*question, *items[start:], *SUM])
                    self.assertEqual(response["output"][0]["content"][0]["text"], ANSWER)

    def test_a_result_that_is_data_is_shown_as_json(self):
        for data in ({"height": 4.2}, [{"height": 4.2}], ["a", 1], 4.2):
            sizes = set()
            for result in (data, json.dumps(data, separators=(",", ":"))):
                chat = [{"role": "tool", "content": result}]
                items = [{"type": "function_call_output", "output": result}]
                turns = user([{"type": "tool_result", "content": result}])
                sizes |= {
                    len(self.server.post("/apply-template", messages=chat)["tokens"]),
                    self.server.post(f"{RESPONSES}/input_tokens", input=items)["input_tokens"],
                    self.server.post(f"{MESSAGES}/count_tokens", messages=turns)["input_tokens"],
                }
            self.assertEqual(len(sizes), 1, data)

    def test_an_empty_turn_does_not_make_the_answer_before_it_a_prefill(self):
        def size(content):
            turns = [*SUM, {"role": "assistant", "content": ANSWER}, *user(content)]
            return self.server.post(f"{MESSAGES}/count_tokens", messages=turns)["input_tokens"]

        self.assertEqual(size([]), size(""))

    def test_only_half_a_surrogate_pair_is_replaced(self):
        for given, read in [
            ("\ud83c", "\ufffd"),
            ("a\udf0a\ud83c🌊\udf0a", "a\ufffd\ufffd🌊\ufffd"),
            ("\\ud83c \\\ud83c", "\\ud83c \\\ufffd"),
        ]:
            self.assertEqual(self.tokens(given), self.tokens(read))
        for cut in (r'{"content":"\ud83c', r'{"content":"\ud8', '{"content":"\\'):
            self.assert_refused("/tokenize", cut, "not valid JSON")

    def test_null_content_is_empty(self):
        for role in ("system", "user", "assistant"):
            self.assertEqual(
                self.message([{"role": role, "content": None}, *SUM])["content"], ANSWER
            )

    def test_continue_final_message(self):
        messages = [*SUM, {"role": "assistant", "content": "23 + 45 ="}]
        flags = {"continue_final_message": True, "add_generation_prompt": False}
        self.assertEqual(self.message(messages, **flags)["content"], " 68.")


class OtherServersFieldsTest(DemoServerTest):
    def test_each_way_to_ask_for_thinking(self):
        for on, off in [
            ({"think": True}, {"think": False}),
            ({"think": "high"}, {"think": None}),
            ({"enable_thinking": True}, {"enable_thinking": False}),
            ({"reasoning": {"effort": "low"}}, {"reasoning": {"effort": "none"}}),
            ({"reasoning": {"enabled": True}}, {"reasoning": {}}),
            ({"thinking": {"type": "enabled"}}, {"thinking": {"type": "disabled"}}),
        ]:
            self.assertIn("reasoning_content", self.message(max_tokens=8, **on))
            self.assertNotIn("reasoning_content", self.message(max_tokens=8, **off))

    def test_the_thinking_budget(self):
        def thought_tokens(budget):
            reply = self.server.post(CHAT, messages=SUM, think=True, thinking_budget_tokens=budget)
            self.assertTrue(reply["choices"][0]["message"]["content"])
            return reply["usage"]["completion_tokens_details"]["reasoning_tokens"]

        self.assertGreater(thought_tokens(-1), 10)
        self.assertIn(thought_tokens(5), range(1, 11))

    def test_n_predict(self):
        for path, given in ((CHAT, {"messages": SUM}), (COMPLETIONS, {"prompt": "The word"})):
            self.assertEqual(
                self.server.post(path, n_predict=2, **given)["usage"]["completion_tokens"], 2
            )

    def test_a_schema_outside_response_format(self):
        schema = {"const": [7]}
        for fields in [
            {"guided_json": schema},
            {"guided_json": json.dumps(schema)},
            {"structured_outputs": {"json": schema}},
            {"json_schema": schema},
        ]:
            self.assertEqual(json.loads(self.message(**fields)["content"]), [7])
            self.assert_refused(COMPLETIONS, {"prompt": "a"} | fields, "only chat")
        for fields in ({"guided_regex": "a"}, {"structured_outputs": {"choice": ["a"]}}):
            self.assert_refused(CHAT, {"messages": SUM} | fields, "not supported")

    def test_timings(self):
        last = self.server.post(CHAT, messages=SUM, stream=True)[-1]
        reply = self.server.post(CHAT, messages=SUM)
        usage = reply["usage"]
        for timings in (reply["timings"], last["timings"]):
            self.assertEqual(timings["cache_n"] + timings["prompt_n"], usage["prompt_tokens"])
            self.assertEqual(timings["predicted_n"], usage["completion_tokens"])
            seconds = timings["prompt_ms"] / 1000
            self.assertAlmostEqual(timings["prompt_per_second"] * seconds, timings["prompt_n"])
            self.assertAlmostEqual(
                timings["predicted_per_second"] * timings["predicted_per_token_ms"], 1000
            )


class TokenTest(DemoServerTest):
    def test_special_tokens_are_parsed_only_when_that_is_asked_for(self):
        self.assertEqual(self.complete(TURN, parse_special=True)["text"], ANSWER)
        (marker,) = self.tokens("<turn|>", parse_special=True)
        self.assertNotIn(marker, self.tokens(TURN))
        usage = self.server.post(COMPLETIONS, prompt=TURN, max_tokens=1)["usage"]
        self.assertEqual(usage["prompt_tokens"], len(self.tokens(TURN, add_special=True)))

    def test_detokenize_undoes_tokenize(self):
        text = " Un café 🦙<turn|>"
        tokens = self.tokens(text, parse_special=True)
        self.assertEqual(self.server.post("/detokenize", tokens=tokens)["content"], text)
        pieces = [one["piece"] for one in self.tokens(text, with_pieces=True)]
        joined = b"".join(one.encode() if isinstance(one, str) else bytes(one) for one in pieces)
        self.assertEqual(joined.decode(), text)
        self.assert_refused("/detokenize", {"tokens": [1, 4096]}, "tokens[1]")

    def test_apply_template_gives_the_prompt_of_a_chat(self):
        applied = self.server.post("/apply-template", messages=SUM)
        self.assertEqual(applied["prompt"], "<bos>" + TURN)
        self.assertEqual(
            self.tokens(applied["prompt"], parse_special=True, add_special=True), applied["tokens"]
        )

    def test_apply_template_can_leave_out_the_generation_prompt(self):
        answered = [*SUM, {"role": "assistant", "content": "68"}]
        for messages, continues, expected in [
            (SUM, False, TURN.removesuffix("<|turn>model\n")),
            (answered, False, TURN + "68<turn|>\n"),
            (answered, True, TURN + "68"),
        ]:
            flags = {"add_generation_prompt": False, "continue_final_message": continues}
            applied = self.server.post("/apply-template", messages=messages, **flags)
            self.assertEqual(applied["prompt"], "<bos>" + expected)

    def test_echo_scores_the_prompt_as_generation_would(self):
        prompt = self.tokens(TURN, parse_special=True)
        generated = self.complete(prompt, logprobs=1)["logprobs"]
        for start in (prompt, [2, *prompt]):  # without and with BOS
            given = start + self.tokens(ANSWER)
            choice = self.complete(given, echo=True, logprobs=1, max_tokens=0)
            scores = choice["logprobs"]
            self.assertEqual(choice["text"].removeprefix("<bos>"), TURN + ANSWER)
            self.assertEqual("".join(scores["tokens"]), choice["text"])
            self.assertEqual({len(column) for column in scores.values()}, {len(given)})
            self.assertEqual((scores["token_logprobs"][0], scores["top_logprobs"][0]), (None, None))
            self.assertEqual(scores["tokens"][len(start) :], generated["tokens"])
            for echoed, own in zip(
                scores["token_logprobs"][len(start) :], generated["token_logprobs"], strict=True
            ):
                self.assertAlmostEqual(math.exp(echoed), math.exp(own), delta=0.01)

    def test_echo_has_an_entry_for_each_generated_token_even_the_end(self):
        for text in (TURN, TURN + ANSWER):
            given = self.tokens(text, parse_special=True)
            scores = self.complete(given, echo=True, logprobs=1, max_tokens=1)["logprobs"]
            self.assertEqual(len(scores["token_logprobs"]), len(given) + 1)

    def test_echo_in_a_stream_and_in_a_batch(self):
        fields = {"prompt": ["The word", "", "add 5"], "n": 2, "echo": True, "max_tokens": 2}
        expected = [one["text"] for one in self.server.post(COMPLETIONS, **fields)["choices"]]
        for index, text in enumerate(expected):
            self.assertTrue(text.startswith(fields["prompt"][index // 2]))
        for logprobs in (None, 0):
            texts = [""] * len(expected)
            for chunk in self.server.post(COMPLETIONS, stream=True, logprobs=logprobs, **fields):
                texts[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
            self.assertEqual(texts, expected)
