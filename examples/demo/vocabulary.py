"""A small BPE vocabulary that has Gemma 4's own ids below 494."""

import json
import re
import string
from collections.abc import Iterable
from functools import lru_cache

from gguf.constants import TokenType
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

SIZE = 4096
SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
LONGEST_RUN = 31  # of newlines or of spaces in one token

CONTROL = {
    **dict(enumerate(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"])),
    **{46: "<|tool>", 47: "<tool|>", 98: "<|think|>", 105: "<|turn>", 106: "<turn|>"},
}
VISIBLE = {
    **{48: "<|tool_call>", 49: "<tool_call|>", 50: "<|tool_response>", 51: "<tool_response|>"},
    **{52: '<|"|>', 100: "<|channel>", 101: "<channel|>"},
}
MEDIA = ["<|image>", "<image|>", "<|image|>", "<|audio>", "<audio|>", "<|audio|>", "<|video|>"]
MARKERS = [*CONTROL.values(), *VISIBLE.values(), *MEDIA]
HTML_GROUPS = [
    "table caption thead tbody tfoot tr th td",
    "h1 h2 h3 h4 h5 h6 blockquote",
    "strong em b i u s sub sup code",
    "a html body img span bbox ul li div iframe footer",
]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]

MARKER = re.compile("(" + "|".join(map(re.escape, MARKERS)) + ")")
PIECE = re.compile(" *[A-Za-z]+| *[^A-Za-z ]+| +")  # no token spans two of these


class Vocabulary:
    def __init__(self, tokens: list[str], merges: list[tuple[str, str]]) -> None:
        self.tokens = tokens
        self.merges = merges
        self.ids = {token: index for index, token in enumerate(tokens)}
        self.tokenizer = Tokenizer(models.BPE(self.ids, merges, byte_fallback=True))
        self.tokenizer.normalizer = normalizers.Replace(" ", SPACE)
        self._encode_piece = lru_cache(maxsize=1 << 18)(lambda s: self.tokenizer.encode(s).ids)

    def encode(self, text: str) -> list[int]:
        """Markers become their tokens. Piece by piece, so that a cache does most of the work."""
        ids = []
        for index, part in enumerate(MARKER.split(text)):
            if index % 2:
                ids.append(self.ids[part])
            else:
                for piece in PIECE.findall(part):
                    ids += self._encode_piece(piece)
        return ids


def token_type(token: str) -> TokenType:
    if token in VISIBLE.values():
        return TokenType.USER_DEFINED
    if token in MARKERS:
        return TokenType.CONTROL
    return TokenType.BYTE if token in BYTES else TokenType.NORMAL


def fixed_tokens() -> list[str]:
    named = CONTROL | VISIBLE | {5: "[multimodal]"}
    unused = (f"<unused{number}>" for number in range(107))
    tokens = [named.get(index) or next(unused) for index in range(107)]
    tokens += ["\n" * length for length in range(1, LONGEST_RUN + 1)]
    tokens += [SPACE * length for length in range(2, LONGEST_RUN + 1)]
    for group in HTML_GROUPS:
        tokens += [f"<{slash}{tag}>" for slash in ("", "/") for tag in group.split()]
    return tokens + BYTES + MEDIA


def run_merges(character: str) -> list[tuple[str, str]]:
    lengths = range(LONGEST_RUN, 1, -1)
    return [(character * i, character * (n - i)) for n in lengths for i in range(1, n)]


def learn_pieces(texts: Iterable[str], count: int) -> tuple[list[str], list[tuple[str, str]]]:
    """The letters and the commonest runs of them, with the merges that make those."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("[^A-Za-z]+"), "removed")
    alphabet = list(string.ascii_letters)
    trainer = trainers.BpeTrainer(vocab_size=count, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator((MARKER.sub(" ", text) for text in texts), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return list(model["vocab"]), [(left, right) for left, right in model["merges"]]


def learn(texts: Iterable[str]) -> Vocabulary:
    """Every piece has a twin that begins with a space, merged last.

    A word thus splits the same way wherever it stands, so copying it from after a space to after a
    quote is a matter of one token for one, which a tiny model learns much sooner than spelling.
    """
    tokens = [*fixed_tokens(), SPACE, *string.digits]
    pieces, merges = learn_pieces(texts, (SIZE - len(tokens)) // 2 - len(string.punctuation))
    pieces += string.punctuation
    tokens += pieces + [SPACE + piece for piece in pieces]
    if len(tokens) != SIZE:
        raise ValueError(f"the text gave {len(tokens)} tokens, not {SIZE}")
    twins = [(SPACE, piece) for piece in pieces]
    return Vocabulary(tokens, run_merges("\n") + run_merges(SPACE) + merges + twins)
