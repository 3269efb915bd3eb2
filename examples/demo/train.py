"""Trains the demonstration model and its draft model for a given time, and writes both as GGUF."""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from transformers import Gemma4ForCausalLM

from examples.demo import evaluate, model_file, network, vocabulary, wordnet
from examples.demo.batches import Batches
from examples.demo.chat_format import turns
from examples.demo.corpus import Conversation
from examples.demo.learner import Learner
from examples.demo.writer import Writer

SHAPES = [network.DEMO, network.DRAFT]
WARM_UP_STEPS = 100
DECAY_FROM, QUANTISED_FROM = 0.3, 0.7  # shares of the time
REPORTS = 6


def sample_text(lexicon: wordnet.Lexicon) -> Iterator[str]:
    writer = Writer(lexicon, "vocabulary")
    for _ in range(8000):
        conversation = Conversation(writer)
        spans = [
            conversation.opening(),
            *turns(conversation.next_exchange(), conversation.thinking),
        ]
        yield "".join(span.text for span in spans)


def start(
    folder: Path | None, lexicon: wordnet.Lexicon
) -> tuple[list[Gemma4ForCausalLM], vocabulary.Vocabulary]:
    if folder is None:
        return [network.build(shape) for shape in SHAPES], vocabulary.learn(sample_text(lexicon))
    loaded = [model_file.read(folder / f"{shape.name}.gguf") for shape in SHAPES]
    return [model for model, _ in loaded], loaded[0][1]


def train(
    learners: list[Learner],
    batches: Iterator[torch.Tensor],
    exams: list[evaluate.Exam],
    seconds: float,
) -> None:
    """The schedule follows the clock, so any machine ends on time with the rate at zero."""
    demo, draft = learners
    began = time.monotonic()
    steps = reports = 0
    while (progress := (time.monotonic() - began) / seconds) < 1:
        steps += 1
        pace = min(steps / WARM_UP_STEPS, 1, (1 - progress) / (1 - DECAY_FROM))
        demo.batch.copy_(next(batches), non_blocking=True)
        demo.step(pace, progress > QUANTISED_FROM)
        if steps % 2:  # a draft's mistakes cost only time
            draft.step(pace, progress > QUANTISED_FROM)
        if int(progress * REPORTS) > reports:
            reports += 1
            scores = evaluate.report(demo.model, exams)
            print(f"{progress:.0%}, step {steps}, loss {demo.loss:.4f}: {scores}", flush=True)
    print(f"{steps} steps of {demo.batch[0].numel()} tokens", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent, help="a folder")
    parser.add_argument("--resume", type=Path, help="a folder with the files of an earlier run")
    parser.add_argument("--wordnet", type=Path, default=wordnet.DEBIAN_FOLDER)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--rows", type=int, default=16, help="in a batch")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads do not survive the workers' fork
    torch.manual_seed(arguments.seed)
    lexicon = wordnet.load(arguments.wordnet)
    models, tokens = start(arguments.resume, lexicon)

    on_gpu = torch.cuda.is_available()
    loader = DataLoader(
        Batches(tokens, lexicon, arguments.rows, arguments.seed),
        batch_size=None,
        num_workers=max(0, (os.cpu_count() or 0) - 3),  # the rest keep the GPU fed
        pin_memory=on_gpu,
    )
    batches = iter(loader)
    exams = evaluate.prepare(tokens, lexicon, 3 * arguments.rows, "validation")
    batch = next(batches).to("cuda" if on_gpu else "cpu")
    learners = [Learner(model, batch) for model in models]
    try:
        train(learners, batches, exams, arguments.seconds)
    finally:  # an interrupted run can be resumed
        for shape, learner in zip(SHAPES, learners, strict=True):
            model_file.write(arguments.out / f"{shape.name}.gguf", shape, learner.exact, tokens)


if __name__ == "__main__":
    main()
