"""Turns conversations into tokens, and packs those into rows of the context's length."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch.utils.data import IterableDataset, get_worker_info

from examples.demo.chat_format import Exchange, Span, turns
from examples.demo.corpus import Conversation
from examples.demo.vocabulary import Vocabulary
from examples.demo.wordnet import Lexicon
from examples.demo.writer import Writer

CONTEXT = 1024
IGNORED = -100  # a label without a loss, by PyTorch's convention


@dataclass
class Example:
    tokens: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)  # the token, where the model should write it

    def __len__(self) -> int:
        return len(self.tokens)

    def __add__(self, other: "Example") -> "Example":
        return Example(self.tokens + other.tokens, self.labels + other.labels)


def encode(vocabulary: Vocabulary, spans: list[Span]) -> Example:
    example = Example()
    for span in spans:
        tokens = vocabulary.encode(span.text)
        example.tokens += tokens
        example.labels += tokens if span.generated else [IGNORED] * len(tokens)
    return example


def encode_earlier(vocabulary: Vocabulary, exchange: Exchange, thinking: bool) -> Example:
    """As it appears in the history: without thoughts."""
    example = encode(vocabulary, turns(exchange, thinking=False))
    if thinking:  # the turn really began with a thought, so its first token here must not be taught
        first = next(i for i, label in enumerate(example.labels) if label != IGNORED)
        example.labels[first] = IGNORED
    return example


def converse(vocabulary: Vocabulary, writer: Writer, room: int) -> Example:
    """A conversation of at most `room` tokens; empty if its first exchange does not fit."""
    conversation = Conversation(writer)
    history = encode(vocabulary, [conversation.opening()])
    whole = Example()
    for _ in range(writer.weighted([1, 2, writer.between(3, 6), CONTEXT], [50, 17, 20, 13])[0]):
        exchange = conversation.next_exchange()
        last = encode(vocabulary, turns(exchange, conversation.thinking))
        if len(history) + len(last) > room:
            break
        whole = history + last
        history += encode_earlier(vocabulary, exchange, True) if conversation.thinking else last
    return whole


def pack(rows: list[list[Example]]) -> torch.Tensor:
    """[3, rows, CONTEXT]: tokens, their positions in their own example, and the next labels."""
    planes: list[list[list[int]]] = [[], [], []]
    for row in rows:
        padding = CONTEXT - sum(map(len, row))
        planes[0].append([token for example in row for token in example.tokens] + [0] * padding)
        planes[1].append([i for example in row for i in range(len(example))] + [0] * padding)
        labels = [label for example in row for label in example.labels]
        planes[2].append(labels[1:] + [IGNORED] * (padding + 1))
    return torch.tensor(planes)


class Batches(IterableDataset[torch.Tensor]):
    """Endless, and different in each worker process."""

    def __init__(self, vocabulary: Vocabulary, lexicon: Lexicon, rows: int, seed: int) -> None:
        self.vocabulary = vocabulary
        self.lexicon = lexicon
        self.rows = rows
        self.seed = seed

    def __iter__(self) -> Iterator[torch.Tensor]:
        worker = get_worker_info()
        writer = Writer(self.lexicon, f"training {self.seed} {worker.id if worker else 0}")
        while True:
            yield pack([self._row(writer) for _ in range(self.rows)])

    def _row(self, writer: Writer) -> list[Example]:
        row: list[Example] = []
        room, misses = CONTEXT, 0
        while room > 24 and misses < 3:  # little else would fit
            example = converse(self.vocabulary, writer, room)
            row.append(example)
            room -= len(example)
            misses += not example
        return row
