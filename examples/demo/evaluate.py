"""Measures a model file's accuracy at each skill, on held-out exchanges."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import Gemma4ForCausalLM

from examples.demo import model_file, network, wordnet
from examples.demo.batches import CONTEXT, IGNORED, Example, encode, pack
from examples.demo.chat_format import Exchange, Span, turns
from examples.demo.corpus import SHARES, Conversation
from examples.demo.skills import facts, tools
from examples.demo.vocabulary import Vocabulary
from examples.demo.writer import Writer

SKILLS = [skill for skill in SHARES if skill != "tell"]  # what was told shows in "recall"


@dataclass(frozen=True)
class Exam:
    skill: str
    thinking: bool
    batch: torch.Tensor


def history(vocabulary: Vocabulary, exchanges: list[Exchange]) -> Example:
    spans = [Span(span.text, False) for e in exchanges for span in turns(e, thinking=False)]
    return encode(vocabulary, spans)


def pose(vocabulary: Vocabulary, writer: Writer, skill: str, thinking: bool) -> Example | None:
    """A held-out exchange after up to ten others, or None if it came out unusable."""
    conversation = Conversation(writer)
    conversation.thinking = thinking
    if skill == "tool":
        tool = conversation.declare_tool(held_out=True)
        conversation.tools.remove(tool)  # until the earlier exchanges are written
    count = writer.pick([0, 0, 1, writer.between(2, 10)])
    earlier = [conversation.next_exchange() for _ in range(count)]

    if skill == "recall":
        earlier.append(conversation.tell(held_out=True))
        fact, since = conversation.facts[-1], len(earlier)
        distance = writer.between(network.WINDOW, CONTEXT // 2)
        while len(history(vocabulary, earlier[since:])) <= distance:
            earlier.append(
                conversation.exchange(writer.pick(["define", "greet", "repeat", "tell"]))
            )
        last = facts.recall(writer, fact)
    elif skill == "tool":
        conversation.tools.insert(writer.between(0, len(conversation.tools)), tool)
        last = tools.call(writer, tool)
    elif conversation.can(skill):
        last = conversation.exchange(skill, held_out=True)
    else:
        return None
    example = encode(vocabulary, [conversation.opening()]) + history(vocabulary, earlier)
    example += encode(vocabulary, turns(last, thinking))
    return example if len(example) <= CONTEXT else None


def prepare(vocabulary: Vocabulary, lexicon: wordnet.Lexicon, size: int, seed: str) -> list[Exam]:
    writer = Writer(lexicon, seed)
    exams = []
    for skill in SKILLS:
        for thinking in (False, True):
            rows: list[list[Example]] = [[]]
            while sum(map(len, rows)) < size:
                if example := pose(vocabulary, writer, skill, thinking):
                    if sum(map(len, rows[-1])) + len(example) > CONTEXT:
                        rows.append([])
                    rows[-1].append(example)
            exams.append(Exam(skill, thinking, pack(rows)))
    return exams


@torch.no_grad()
def accuracy(model: Gemma4ForCausalLM, batch: torch.Tensor) -> float:
    """The share of examples in which every token to write, thoughts and end included, is the
    model's best guess. Exactly then would greedy decoding have written the whole reply."""
    batch = batch.to(model.device)
    guesses = torch.cat([network.logits(model, rows).argmax(-1) for rows in batch.split(8, dim=1)])
    tokens, positions, labels = batch
    starts = ((positions == 0) & (tokens != 0)).flatten()
    wrong = ((labels != IGNORED) & (guesses != labels)).flatten()
    return 1 - len(starts.cumsum(0)[wrong].unique()) / int(starts.sum())


def report(model: Gemma4ForCausalLM, exams: list[Exam]) -> str:
    """Percentages without / with thinking."""
    scores: dict[str, list[str]] = {}
    for exam in exams:
        scores.setdefault(exam.skill, []).append(f"{100 * accuracy(model, exam.batch):.1f}")
    return ", ".join(f"{skill} {'/'.join(pair)}" for skill, pair in scores.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="files with one vocabulary")
    parser.add_argument("--wordnet", type=Path, default=wordnet.DEBIAN_FOLDER)
    parser.add_argument("--size", type=int, default=500, help="exchanges for each figure")
    arguments = parser.parse_args()

    exams: list[Exam] = []
    for path in arguments.models:
        model, vocabulary = model_file.read(path)
        torch.nn.Module.to(model, "cuda" if torch.cuda.is_available() else "cpu")
        exams = exams or prepare(
            vocabulary, wordnet.load(arguments.wordnet), arguments.size, "test"
        )
        print(f"{path.name}, % without/with thinking: {report(model, exams)}")


if __name__ == "__main__":
    main()
