"""Random text: templates like "{Hi|Hello}{ there|}, $name", their fillings, sloppy typing."""

import random
import re
import string
from functools import cache

from examples.demo import words
from examples.demo.wordnet import Lexicon

Choices = list[list["str | Choices"]]  # alternatives, each a run of text and nested choices

OPENERS = (
    "{Hi|Hey|Hello|OK|Okay|So|Now|Well|Thanks|Great|Cool|Alright|Next|And|Also|Please|Hmm|Sorry"
    "|Quick question|One more thing|Excuse me|Good morning|Hi there|By the way}{,|,|.|!|:|} "
)
CLOSERS = (
    " {Thanks|Thank you|Please|Be brief|Keep it short|Answer briefly|Just the answer"
    "|Think step by step|Answer in one sentence|I am curious|I need to know}{.|!|}"
)
SYLLABLE = (
    "{b|br|c|ch|d|f|g|gr|h|j|k|l|m|n|p|qu|r|s|sh|st|t|th|v|w|x|y|z|}"
    "{a|e|i|o|u|a|e|i|o|y|ee|ia|ou}{||||n|r|l|s|m|t|ck|x}"
)
# Accented Latin, Greek and Cyrillic, symbols, kana, Chinese and emoji: two to four bytes each.
SCRIPTS = [
    (0xC0, 0x17F),
    (0xE0, 0xFC),
    (0x391, 0x44F),
    (0x2010, 0x2027),
    (0x20A0, 0x20BF),
    (0x3041, 0x30FF),
    (0x4E00, 0x9FFF),
    (0x1F300, 0x1F9FF),
]


@cache
def parse(template: str) -> Choices:
    stack: list[Choices] = [[[]]]
    for piece in re.split("([{|}])", template):
        if piece == "{":
            stack.append([[]])
        elif piece == "|":
            stack[-1].append([])
        elif piece == "}":
            closed = stack.pop()
            stack[-1][-1].append(closed)
        elif piece:
            stack[-1][-1].append(piece)
    (choices,) = stack
    return choices


def capitalise(text: str) -> str:
    return text[:1].upper() + text[1:]


def fill(text: str, /, **slots: object) -> str:
    return re.sub(r"\$([A-Za-z]+)", lambda match: str(slots[match[1].lower()]), text)


class Writer:
    def __init__(self, lexicon: Lexicon, seed: str) -> None:
        self.lexicon = lexicon
        generator = random.Random(seed)
        self.random = generator.random
        self.between = generator.randint
        self.pick = generator.choice
        self.weighted = generator.choices
        self.shuffle = generator.shuffle

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def expand(self, *templates: str) -> str:
        """One reading of one of the templates, with its slots still empty."""
        return self._read(parse(self.pick(templates)))

    def _read(self, choices: Choices) -> str:
        return "".join(p if isinstance(p, str) else self._read(p) for p in self.pick(choices))

    def roughen(self, text: str, closers: bool = True) -> str:
        """As people type it. Slots are spared, so call this before filling them."""
        if self.chance(0.1):
            text = self._slip(text)
        if self.chance(0.15):
            text = self.expand(OPENERS) + (text if self.chance(0.5) else text[0].lower() + text[1:])
        if closers and self.chance(0.06):
            text += self.expand(CLOSERS)
        if self.chance(0.25):
            text = text.rstrip(".?!") + self.expand("||||!|?|.| ?|??|...")
        if self.chance(0.03):
            text = text.replace("'", self.expand("\N{RIGHT SINGLE QUOTATION MARK}|"))
        return self.weighted([text, text.lower(), text.upper()], [67, 30, 3])[0]

    def _slip(self, text: str) -> str:
        """Misspells a word or puts in a stray one, so that no single word decides the meaning."""
        parts = text.split(" ")
        at = self.between(0, len(parts) - 1)
        word = parts[at]
        if len(parts) < 3 or not word.isalpha():
            return text
        if len(word) > 3 and self.chance(0.6):
            i = self.between(1, len(word) - 2)
            parts[at] = word[:i] + self.pick(["", word[i] * 2]) + word[i + 1 :]
        else:
            parts.insert(at, self.expand("just|now|really|um|then|quickly|actually|kindly| "))
        return " ".join(parts).strip()

    def noun(self) -> str:
        return self.pick(self.lexicon.nouns)

    def invented(self) -> str:
        return "".join(self.expand(SYLLABLE) for _ in range(self.between(2, 3)))

    def word(self) -> str:
        if self.chance(0.15):
            return self.invented()
        return self.pick(self.lexicon.common if self.chance(0.7) else self.lexicon.rare)

    def name(self, familiar: list[str] = words.PEOPLE) -> str:
        if self.chance(0.25):
            name = self.pick(familiar)
        elif self.chance(0.6):
            name = self.pick(self.lexicon.names)
        else:
            name = self.word().title()
        if self.chance(0.08):
            name += " " + self.pick(self.lexicon.names)
        return name.lower() if self.chance(0.15) else name

    def place(self) -> str:
        return self.name(words.PLACES)

    def number(self, digits: int = 4) -> int:
        return self.between(0, 10 ** self.between(1, digits) - 1)

    def code(self) -> str:
        letters = self.pick([string.ascii_uppercase, string.ascii_letters, ""]) + string.digits
        return "".join(self.weighted(letters, k=self.between(3, 7)))

    def foreign(self) -> str:
        characters = "".join(chr(self.between(*self.pick(SCRIPTS))) for _ in range(2))
        word = self.word()
        return self.pick([characters, characters[0], word[:3] + characters[0] + word[4:]]).strip()

    def sentence(self) -> str:
        text = capitalise(self.pick(self.lexicon.sentences))
        return text + "." * text[-1].isalnum()

    def prose(self, sentences: int) -> str:
        return " ".join(self.sentence() for _ in range(sentences))
