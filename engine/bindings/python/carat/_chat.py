"""Conversations. The library computes an answer on a thread of its own, which needs no GIL."""

import atexit
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, InitVar, dataclass, field, replace
from typing import Literal, Self, TypeVar

from . import _native
from ._native import Audio, Image, Model
from ._types import Attachment, AudioAttachment, Delta, Message, Reply, Schema, Tool

FilePath = str | os.PathLike[str]
ImageSource = Image | FilePath | bytes
AudioSource = Audio | FilePath | bytes
_Source = TypeVar("_Source")


@dataclass(eq=False, slots=True, weakref_slot=True)
class Chat:
    """A conversation. Its fields may be changed freely between answers, and only what has changed
    is prefilled. It serves one call at a time, and chats on different threads are batched.

    A sampling field that is None takes the model file's value.
    """

    model: InitVar[Model]
    _: KW_ONLY
    system: str = ""
    history: list[Message] = field(default_factory=list)
    max_tokens: int | None = None
    stop: Sequence[str] = ()
    thinking: bool = False
    thinking_budget: int | None = None

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float = 1
    presence_penalty: float = 0
    frequency_penalty: float = 0
    seed: int | None = None
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    logprobs: int | None = None

    schema: Schema | None = None
    strict_schema: bool = True
    tools: Sequence[Tool] = ()
    tool_use: Literal["auto", "none", "required"] = "auto"
    parallel_calls: bool = True

    draft: int | None = None
    continue_final_message: bool = False
    drop_old_turns: bool = False

    _state: _native.Chat = field(init=False, repr=False)

    def __post_init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"model: expected what carat.Model.load returns, found {model!r}")
        self._state = _native.Chat(model)

    def send(
        self,
        message: str | Message,
        *,
        images: Iterable[ImageSource] = (),
        audio: Iterable[AudioSource] = (),
    ) -> Reply:
        """Adds a message and the answer to it to the history. The images come before the text, and
        the audio clips after it.

        After an exception, KeyboardInterrupt included, the history is as it was.
        """
        return self._answer(_compose(message, images, audio))

    def respond(self) -> Reply:
        """Adds the answer to the history as it stands."""
        return self._answer(None)

    def stream(
        self,
        message: str | Message | None = None,
        *,
        images: Iterable[ImageSource] = (),
        audio: Iterable[AudioSource] = (),
    ) -> "Stream":
        """As `send`, or without a message as `respond`, but gives the answer piece by piece."""
        images, audio = _as_list(images, "images"), _as_list(audio, "audio")
        is_empty = message is None and not images and not audio
        composed = None if is_empty else _compose(message or "", images, audio)
        return Stream(self, self._state.start(self, composed, True))

    def prompt(self) -> list[int]:
        """Applies the chat template: returns the tokens that `respond` would continue from."""
        return self._state.prompt(self)

    def save(self, path: FilePath) -> None:
        """Writes the history, the system prompt and the KV cache to a session file, atomically."""
        self._state.save(self, path)

    def load(self, path: FilePath) -> None:
        """Resumes a saved session without prefill."""
        self._state.load(self, path)

    def copy(self) -> Self:
        """Returns a chat that shares the KV pages, and goes on independently."""
        return deepcopy(self)

    __copy__ = copy

    def _answer(self, message: Message | None) -> Reply:
        with Stream(self, self._state.start(self, message, False), keeps_stopped=False) as stream:
            next(stream, None)
        if stream.reply is None:
            raise SystemExit  # this is a daemon thread, whose answer `_close_streams` has stopped
        return stream.reply


class Stream:
    """An answer that is being generated, at most a few tokens ahead of its reader.

    Closing or abandoning it stops the answer. The history then gets what there is of it.
    """

    def __init__(self, chat: Chat, task: _native.Task, *, keeps_stopped: bool = True) -> None:
        self.reply: Reply | None = None  # once the stream has ended or been closed
        self._chat = chat
        self._keeps_stopped = keeps_stopped
        self._tasks = [task]  # `pop` is atomic, so only one thread can end the stream
        _open_streams.add(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Delta:
        for task in self._tasks[:]:
            try:
                if (delta := task.next()) is not None:
                    return delta
            except BaseException:
                self.close()
                raise
            self._end(keep=True)
        raise StopIteration

    def close(self) -> None:
        """Stops the answer, and waits until the chat is free. Any thread may call it."""
        self._end(self._keeps_stopped)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def _end(self, keep: bool) -> None:
        try:
            task = self._tasks.pop()
        except IndexError:
            return
        try:
            if keep and (result := task.result()):
                self.reply, self._chat.history[:] = result
        finally:
            task.release()  # only now may another call read the history


_open_streams: weakref.WeakSet[Stream] = weakref.WeakSet()


@atexit.register
def _close_streams() -> None:
    """No answer may still be computing when the process destroys the library's static objects."""
    for stream in list(_open_streams):
        stream._end(keep=False)


def _as_list(sources: Iterable[_Source], name: str) -> list[_Source]:
    if isinstance(sources, str | bytes):
        raise TypeError(f"{name}: expected a list, found one item; put it in a list")
    return list(sources)


def _to_image(source: ImageSource) -> Image:
    if isinstance(source, Image):
        return source
    return Image.from_bytes(source) if isinstance(source, bytes) else Image.open(source)


def _to_audio(source: AudioSource) -> Audio:
    if isinstance(source, Audio):
        return source
    return Audio.from_bytes(source) if isinstance(source, bytes) else Audio.open(source)


def _compose(
    message: str | Message, images: Iterable[ImageSource], audio: Iterable[AudioSource]
) -> Message:
    composed = replace(message) if isinstance(message, Message) else Message("user", message)
    before = [Attachment(_to_image(image)) for image in _as_list(images, "images")]
    after = [AudioAttachment(_to_audio(a), len(composed.text)) for a in _as_list(audio, "audio")]
    composed.images = [*before, *composed.images]
    composed.audio = [*composed.audio, *after]
    return composed
