import os
from collections import abc
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from . import _chat
from ._types import Delta, Message, ModelInfo, Reply

_Path = str | os.PathLike[str]
_Tokens = abc.Sequence[int] | NDArray[np.integer[Any]]

class Tokenizer:
    """Gemma 4's byte-pair encoding. Its length is the size of the vocabulary."""

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        """Adds no BOS token. With `special`, the spellings of special tokens become those tokens,
        which is for prompts that you have templated yourself, and not for a user's text."""

    def decode(self, tokens: _Tokens) -> str: ...
    def token_bytes(self, token: int) -> bytes:
        """Returns the bytes that a token stands for, which need not be whole characters."""

    @property
    def bos(self) -> int: ...
    @property
    def end_tokens(self) -> list[int]: ...
    def __len__(self) -> int: ...

class Model:
    """A loaded Gemma 4 with its KV cache. Any number of threads may use it at once."""

    @staticmethod
    def load(
        name: _Path,
        *,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        context: int = 0,
        threads: int = 0,
        batch: int = 0,
        gpu_layers: int | None = None,
        vram: int = 0,
        cache_type: Literal["f16", "q8_0"] = "f16",
        drafter: _Path | None = None,
        mmproj: _Path | None = None,
        on_progress: abc.Callable[[int, int], object] | None = None,
    ) -> Model:
        """`name` is a path, "demo", a short name such as "e2b", an Ollama name or a Hugging Face
        repository. `on_progress` gets the bytes done and the total of each download."""

    @property
    def info(self) -> ModelInfo: ...
    @property
    def tokenizer(self) -> Tokenizer: ...
    @property
    def backend(self) -> str:
        """Describes the device and kernels that run it, for people to read."""

class Image:
    """An image, resized to take at most `budget` tokens: 70, 140, 280, 560 or 1120."""

    @staticmethod
    def open(path: _Path, budget: int = 280) -> Image:
        """Reads a JPEG, PNG, WebP, GIF or BMP file."""

    @staticmethod
    def from_bytes(data: bytes, budget: int = 280) -> Image:
        """Decodes the contents of such a file."""

    @staticmethod
    def from_array(rgb: NDArray[np.uint8], budget: int = 280) -> Image:
        """Takes pixels in the shape (height, width, 3)."""

    @property
    def tokens(self) -> int: ...

class Audio:
    """An audio clip of up to an hour. A second of it takes 25 tokens."""

    @staticmethod
    def open(path: _Path) -> Audio:
        """Reads a WAV, FLAC, MP3 or Ogg file."""

    @staticmethod
    def from_bytes(data: bytes) -> Audio:
        """Decodes the contents of such a file."""

    @staticmethod
    def from_array(samples: NDArray[np.floating[Any]]) -> Audio:
        """Takes one channel at 16 kHz, with full scale from -1 to 1."""

    def pieces(self) -> list[Audio]:
        """Divides it at quiet moments into clips of at most 30 seconds."""

    @property
    def seconds(self) -> float: ...

class Sequence:
    """A run of tokens with its KV cache, which must begin with the BOS token."""

    def __init__(self, model: Model) -> None: ...
    @overload
    def feed(self, tokens: _Tokens, logits: Literal["last", "all"] = "last") -> NDArray[np.float32]:
        """Appends the tokens, and returns the last position's logits or a row for each position.
        After an exception, KeyboardInterrupt included, it has appended none."""

    @overload
    def feed(self, tokens: _Tokens, logits: Literal["none"]) -> None: ...
    def rewind(self, size: int) -> None:
        """Keeps the first `size` tokens."""

    def copy(self) -> Sequence:
        """Returns a sequence that shares the KV pages, and goes on independently."""

    def save(self, path: _Path) -> None: ...
    def load(self, path: _Path) -> None: ...
    @property
    def tokens(self) -> list[int]: ...

def history_to_json(history: list[Message]) -> str:
    """Returns a JSON array in the form of OpenAI's `messages`."""

def history_from_json(text: str) -> list[Message]: ...

# The rest serves carat.Chat.

class Task:
    def next(self) -> Delta | None: ...
    def result(self) -> tuple[Reply, list[Message]] | None: ...
    def release(self) -> None: ...

class Chat:
    def __init__(self, model: Model, /) -> None: ...
    def start(self, chat: _chat.Chat, message: Message | None, streams: bool) -> Task: ...
    def prompt(self, chat: _chat.Chat, /) -> list[int]: ...
    def save(self, chat: _chat.Chat, path: _Path, /) -> None: ...
    def load(self, chat: _chat.Chat, path: _Path, /) -> None: ...
    def __deepcopy__(self, memo: dict[int, object], /) -> Chat: ...
