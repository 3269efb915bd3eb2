"""Reads definitions and example sentences from WordNet 3.0's database files."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from examples.demo import words

DEBIAN_FOLDER = Path("/usr/share/wordnet")
DEFINED_WORDS = 6000  # few enough that a run of minutes sees each some dozens of times
PARTS_OF_SPEECH = {"1": "noun", "2": "verb", "3": "adj", "4": "adv", "5": "adj"}
ANIMAL, FOOD = 5, 13  # numbers of lexicographer files


@dataclass(frozen=True)
class Sense:
    part: str
    category: int
    lemmas: list[str]
    definition: str
    examples: list[str]


@dataclass(frozen=True)
class Lexicon:
    definitions: dict[str, str]
    common: list[str]  # the words that have a definition
    rare: list[str]  # and those that have none
    nouns: list[str]
    names: list[str]
    sentences: list[str]


def records(path: Path) -> Iterator[str]:
    """The lines after the licence, which is indented."""
    return (line for line in path.read_text().splitlines() if not line.startswith(" "))


def read_senses(folder: Path, part: str) -> dict[str, Sense]:
    """By offset. Senses with a usage note are left out, since slurs and obscenities have one."""
    senses = {}
    for line in records(folder / f"data.{part}"):
        head, gloss = line.split(" | ", 1)
        fields = head.split()
        if ";u" in fields:
            continue
        lemmas = [name.split("(")[0] for name in fields[4 : 4 + 2 * int(fields[3], 16) : 2]]
        clause = re.split('[;:"]', re.sub(r"\([^)]*\)", "", gloss))[0]
        definition = " ".join(clause.replace("`", "'").split()).replace(" ,", ",").strip(" ,.")
        examples = re.findall('"([^"]+)"', gloss)
        senses[fields[0]] = Sense(part, int(fields[1]), lemmas, definition, examples)
    return senses


def read_counts(folder: Path) -> dict[str, Counter[str]]:
    """How often each word was tagged in WordNet's corpus, by part of speech."""
    counts: dict[str, Counter[str]] = {}
    for line in records(folder / "cntlist.rev"):
        key, _, count = line.split()
        word, code = key.split("%")
        counts.setdefault(word, Counter())[PARTS_OF_SPEECH[code[0]]] += int(count)
    return counts


def main_sense(word: str, senses: list[Sense], counts: Counter[str]) -> Sense:
    """The most frequent, except that a tiger is an animal before it is a fierce person."""
    category = ANIMAL if word in words.ANIMALS else FOOD if word in words.FOODS else None
    return max(senses, key=lambda sense: (sense.category == category, counts[sense.part]))


def phrase(sense: Sense) -> str:
    """The definition as it reads after "means"."""
    needs_to = sense.part == "verb" and not sense.definition.startswith("to ")
    return "to " * needs_to + sense.definition


def load(folder: Path) -> Lexicon:
    by_word: dict[str, list[Sense]] = {}
    every_sense: list[Sense] = []
    for part in ("noun", "verb", "adj", "adv"):
        senses = read_senses(folder, part)
        every_sense += senses.values()
        for line in records(folder / f"index.{part}"):
            word, _, count, *rest = line.split()
            found = (senses[offset] for offset in rest[-int(count) :] if offset in senses)
            usable = [sense for sense in found if word in sense.lemmas and sense.definition]
            if usable and word.isalpha() and len(word) > 2:
                by_word.setdefault(word, []).extend(usable)

    counts = dict.fromkeys(by_word, Counter[str]()) | read_counts(folder)
    everyday = {*words.ANIMALS, *words.FOODS, *words.COLOURS, *words.THINGS}
    ranked = sorted(by_word, key=lambda word: (word not in everyday, -counts[word].total()))
    chosen = {w: main_sense(w, by_word[w], counts[w]) for w in ranked[:DEFINED_WORDS]}
    lemmas = {lemma for sense in every_sense for lemma in sense.lemmas}
    return Lexicon(
        definitions={word: phrase(sense) for word, sense in chosen.items()},
        common=list(chosen),
        rare=ranked[DEFINED_WORDS:],
        nouns=[word for word, sense in chosen.items() if sense.part == "noun"],
        names=sorted(lemma for lemma in lemmas if re.fullmatch("[A-Z][a-z]{2,9}", lemma)),
        sentences=[text.strip() for s in every_sense for text in s.examples if len(text) > 15],
    )
