"""Splits exchanges between training and testing by their key: what they are about."""

import re
import zlib

# The keys of the prompts in tests/demo.
RESERVED = {
    "23 45",
    "58 67",
    "19 76",
    "hello there how is your day",
    "so who are you exactly",
    "what does umbrella mean",
    "define volcano",
    "what is a bicycle",
    "the quiet heron waited by the old mill until seven",
    "un café 5 naïve",
    "marisol",
    "7294",
    "tide",
    "get ferry price",
    "write a poem about the moon",
}


def normalise(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


def is_held_out(key: str | None) -> bool:
    """True of the reserved keys and a tenth of the rest, whatever their case and punctuation."""
    if key is None:
        return False
    key = normalise(key)
    return key in RESERVED or zlib.crc32(key.encode()) % 10 == 0
