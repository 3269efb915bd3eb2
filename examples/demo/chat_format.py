"""Gemma 4's chat format, as its small sizes use it."""

from dataclasses import dataclass

QUOTE = '<|"|>'
THOUGHT = "<|channel>thought\n"

Value = str | bool | int | float | list["Value"] | dict[str, "Value"]


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Value]
    result: dict[str, Value]
    thought: str


@dataclass(frozen=True)
class Exchange:
    """The answer follows from the conversation alone, so that exact matching can judge it."""

    prompt: str
    thought: str
    answer: str
    key: str | None  # decides whether it is held out; None never is
    call: Call | None = None


@dataclass(frozen=True)
class Span:
    text: str
    generated: bool  # by the model, rather than given to it


def render(value: Value) -> str:
    if isinstance(value, str):
        return QUOTE + value + QUOTE
    if isinstance(value, list):
        return "[" + ",".join(map(render, value)) + "]"
    if isinstance(value, dict):
        fields = (f"{key}:{render(value[key])}" for key in sorted(value, key=str.lower))
        return "{" + ",".join(fields) + "}"
    return str(value).lower()


def declaration(name: str, schema: dict[str, Value]) -> str:
    """The format's fixed order of fields happens to be the alphabet's, which `render` follows."""
    return f"<|tool>declaration:{name}{render(schema)}<tool|>"


def opening(system: str, thinking: bool, declarations: list[str]) -> Span:
    body = "<|think|>\n" * thinking + system + "".join(declarations)
    return Span("<bos>" + (f"<|turn>system\n{body}<turn|>\n" if body else ""), False)


def turns(exchange: Exchange, thinking: bool) -> list[Span]:
    """A user's turn and the model's. Only a conversation's last exchange shows its thoughts."""

    def think(opener: bool, thought: str) -> list[Span]:
        return [Span(THOUGHT, opener), Span(f"{thought}\n<channel|>", True)] if thinking else []

    spans = [Span(f"<|turn>user\n{exchange.prompt.strip()}<turn|>\n<|turn>model\n", False)]
    if call := exchange.call:
        request = f"<|tool_call>call:{call.name}{render(call.arguments)}<tool_call|>"
        spans += think(True, call.thought)
        spans.append(Span(request + "<|tool_response>", True))
        spans.append(Span(f"response:{call.name}{render(call.result)}<tool_response|>", False))
    spans += think(call is None, exchange.thought)  # after a result, the prompt opens the thought
    return [*spans, Span(exchange.answer + "<turn|>", True), Span("\n", False)]
