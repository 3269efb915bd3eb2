"""Gemma 4 inference from GGUF files, on CPUs and NVIDIA GPUs.

>>> chat = carat.Chat(carat.Model.load("demo"), system="Be brief.")
>>> print(chat.send("What is 23 + 45?").text)
"""

from ._chat import Chat, Stream
from ._native import Audio, Image, Model, Sequence, Tokenizer, history_from_json, history_to_json
from ._types import (
    Attachment,
    AudioAttachment,
    ContextFull,
    Delta,
    Error,
    Logprob,
    Logprobs,
    Message,
    ModelInfo,
    Reply,
    Statistics,
    Tool,
    ToolCall,
)

__all__ = [
    "Attachment",
    "Audio",
    "AudioAttachment",
    "Chat",
    "ContextFull",
    "Delta",
    "Error",
    "Image",
    "Logprob",
    "Logprobs",
    "Message",
    "Model",
    "ModelInfo",
    "Reply",
    "Sequence",
    "Statistics",
    "Stream",
    "Tokenizer",
    "Tool",
    "ToolCall",
    "history_from_json",
    "history_to_json",
]
