"""Random weights try all that a constraint allows, and another validator judges the result."""

import json

import jsonschema
from server import Server, user
from support import ProgramTest, twin

SHORT = {"type": "string", "maxLength": 5}
PROPERTIES = {
    "text": SHORT | {"minLength": 2},
    "type": {"enum": ["a b", 'q"\\', 1.5, None, {"k": [True]}]},
    "count": {"type": "integer", "minimum": -15, "exclusiveMaximum": 230},
    "share": {"type": ["number", "null"], "exclusiveMinimum": 0, "maximum": 0.25},
    "free": {"type": "number"},
    "a:b": {"type": "string", "pattern": r"^[a-f]{2}(-\d|é)?[^a-z]$"},
    "day": {"type": "string", "format": "date"},
    "id": {"type": "string", "format": "uuid"},
    "pair": {"type": "array", "prefixItems": [{"type": "boolean"}, SHORT], "maxItems": 2},
    "name": {"type": "string", "pattern": r"^\S+[а-я]$", "minLength": 3, "maxLength": 6},
    "set": {"items": {"enum": [1, 12, "a"]}, "uniqueItems": True, "minItems": 2},
    "either": {"type": "integer", "multipleOf": 3, "oneOf": [{"minimum": 0}, {"maximum": 50}]},
    "tree": {"$ref": "#/$defs/tree"},
}
SCHEMA = {
    "type": "object",
    "properties": PROPERTIES,
    "required": ["text", "count", "share", "a:b", "tree"],
    "additionalProperties": False,
    "$defs": {"tree": {"anyOf": [SHORT, {"items": {"$ref": "#/$defs/tree"}, "maxItems": 1}]}},
}
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA, format_checker=jsonschema.FormatChecker())
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA}}
SAMPLERS = [
    {"temperature": 0},
    {"top_k": 1},
    {"temperature": 5, "n": 4},
    {"top_k": 0, "top_p": 1, "presence_penalty": 1},
    {"reasoning_effort": "high", "logit_bias": {100: 100}},  # it begins a thought whenever it may
]


class SchemaTest(ProgramTest):
    @classmethod
    def setUpClass(cls):
        cls.server = cls.enterClassContext(Server(twin(), "-c", 1800, "--seed", 1))

    def choices(self, **fields):
        for sampler in SAMPLERS:
            body = {"messages": user(str(sampler)), "max_tokens": 800} | sampler | fields
            response = self.server.fetch("/v1/chat/completions", body)
            self.assertEqual(response.status, 200, response.text)
            for choice in json.loads(response.text)["choices"]:
                self.assertEqual("reasoning_content" in choice["message"], "logit_bias" in sampler)
                yield choice

    def test_answers_satisfy_the_schema(self):
        response_format = {"type": "json_schema", "json_schema": {"schema": SCHEMA}}
        for choice in self.choices(response_format=response_format):
            self.assertEqual(choice["finish_reason"], "stop")
            VALIDATOR.validate(json.loads(choice["message"]["content"]))

    def test_calls_satisfy_the_schema(self):
        for how in ("required", TOOL):
            for choice in self.choices(tools=[TOOL], tool_choice=how, parallel_tool_calls=False):
                (call,) = choice["message"]["tool_calls"]
                VALIDATOR.validate(json.loads(call["function"]["arguments"]))

    def test_json_object(self):
        closers = json.loads(self.server.fetch("/tokenize", {"content": '"}'}).text)["tokens"]
        fields = {"logit_bias": dict.fromkeys(closers, 100), "n": 8}  # or no string would end
        body = {
            "messages": user("Hi"),
            "max_tokens": 300,
            "response_format": {"type": "json_object"},
        }
        for choice in json.loads(self.server.fetch("/v1/chat/completions", body | fields).text)[
            "choices"
        ]:
            self.assertIsInstance(json.loads(choice["message"]["content"]), dict)

    def test_chat_takes_a_schema_or_its_file(self):
        chat = ("chat", "-m", twin(), "--device", "cpu", "-t", 1, "--seed", 1, "-p", "Hi", "-j")
        for schema in (json.dumps(SCHEMA), self.write("schema.json", json.dumps(SCHEMA).encode())):
            VALIDATOR.validate(json.loads(self.carat(*chat, schema)[0]))
        self.assertIn("'contains' at #", self.refused(*chat, '{"contains": {}}'))
        self.assertIn("not whole", self.carat(*chat, "schema.json", "-n", 2, code=1)[1])
