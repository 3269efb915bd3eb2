"""The package's plain values. convert.cpp makes them with their fields in this order."""

import json
import logging
from dataclasses import dataclass, field
from typing import Any, Literal

from ._native import Audio, Image

Role = Literal["system", "user", "assistant", "tool", "developer"]
FinishReason = Literal["end_of_turn", "stop_string", "tool_calls", "length", "context", "stopped"]
Schema = dict[str, Any] | str


class Error(RuntimeError):
    """Bad input, a missing resource, or a chat or sequence that is already in use."""


class ContextFull(Error):
    """The tokens would not fit in the context. Nothing was changed."""

    def __init__(self, message: str, needed: int, context: int) -> None:
        super().__init__(message, needed, context)
        self.needed = needed
        self.context = context

    def __str__(self) -> str:
        return str(self.args[0])


@dataclass(slots=True)
class Tool:
    """A function that the model may call. Every call satisfies the JSON Schema `parameters`."""

    name: str
    description: str = ""
    parameters: Schema | None = None
    strict: bool = True  # False passes over the keywords that cannot be enforced


@dataclass(slots=True)
class ToolCall:
    name: str
    arguments: str = "{}"  # the text of a JSON object
    id: str = ""  # yours to choose; the model never sees it


@dataclass(slots=True)
class Attachment:
    image: Image
    offset: int = 0  # how many characters of the text come before it


@dataclass(slots=True)
class AudioAttachment:
    audio: Audio
    offset: int = 0  # as for an image, which comes first at the same offset


@dataclass(slots=True)
class Message:
    role: Role
    text: str = ""
    thought: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    call_id: str = ""  # of the call that a tool's message answers; else they go in order
    images: list[Attachment] = field(default_factory=list)
    audio: list[AudioAttachment] = field(default_factory=list)


@dataclass(slots=True, frozen=True)
class Logprob:
    """A token's log probability, before any bias, constraint or temperature."""

    token: int
    bytes: bytes
    logprob: float


@dataclass(slots=True, frozen=True)
class Logprobs:
    chosen: Logprob
    best: list[Logprob]


@dataclass(slots=True, frozen=True)
class Delta:
    """The next piece of an answer. Each tool call comes whole."""

    text: str
    thought: str
    calls: list[ToolCall]
    logprobs: list[Logprobs]


@dataclass(slots=True, frozen=True)
class Statistics:
    prompt_tokens: int
    cached_tokens: int  # prompt tokens that were found in the KV cache
    generated_tokens: int  # the end token included
    prompt_seconds: float  # prefill: the time to the first token
    generation_seconds: float  # decode: the time after the first token
    drafted_tokens: int
    accepted_tokens: int
    thought_tokens: int


@dataclass(slots=True, frozen=True)
class Reply:
    message: Message
    reason: FinishReason
    stop_string: str  # the one that ended the answer, if any did
    statistics: Statistics
    logprobs: list[Logprobs]

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def thought(self) -> str:
        return self.message.thought

    @property
    def calls(self) -> list[ToolCall]:
        return self.message.calls


@dataclass(slots=True, frozen=True)
class ModelInfo:
    name: str  # the size, such as "E2B"
    layers: int
    context: int
    device: Literal["cpu", "cuda"]
    gpu_layers: int
    threads: int


def dump_json(schema: dict[str, Any]) -> str:
    return json.dumps(schema, ensure_ascii=False, allow_nan=False)


def log_notice(message: str) -> None:
    """A notice may quote a server, so its control characters are escaped."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
    logging.getLogger("carat").warning("%s", shown)
