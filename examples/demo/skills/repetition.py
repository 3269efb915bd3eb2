"""Repeats a passage exactly."""

from examples.demo.chat_format import Exchange
from examples.demo.skills import definitions, small_talk, sums
from examples.demo.writer import Writer, capitalise, fill

REQUEST = (
    "{||||Please |Can you |Could you |I want you to }{Repeat|Repeat|Repeat|repeat|Say|Echo|Copy"
    "|Type|Write out|Read back|Recite}{||| after me| this| the following| these words| what I say"
    "| this {text|sentence|passage}| the following {text|sentence|passage|words}}"
    "{||||| exactly| back| back to me| word for word| verbatim}{||||||| please|, please}"
)
QUESTIONS = [
    REQUEST + ": $text",
    REQUEST + ": $text",
    REQUEST + "{:|:|.}{\n|\n\n}$text",
    REQUEST + '{:|:|,|} "$text"',
    "Repeat {after me|this|this sentence|the following}{|| back to me}{||, please}{.|!| -} $text",
    "{Repeat|Say|Echo|Repeat after me,|Please repeat|Please say} $text",
]


def jumble(writer: Writer) -> str:
    """Words in no sensible order, which cannot be guessed, only copied."""
    makers = [writer.word, writer.name, writer.code, writer.foreign, lambda: str(writer.number())]
    items = [make() for make in writer.weighted(makers, [24, 3, 1, 2, 2], k=writer.between(1, 12))]
    if writer.chance(0.2):  # a word that comes twice must not send the copy back
        items += writer.weighted(items, k=3)
        writer.shuffle(items)
    marks = "{||||||||||||||||||||||||||||,|,|,|.|;|!|?| -|:|'s|%| &| = x| (a)| [1]| <b>|/*}"
    text = " ".join(item + writer.expand(marks) for item in items)
    return capitalise(text) if writer.chance(0.5) else text


def passage(writer: Writer) -> str:
    if writer.chance(0.04):  # to be repeated, not obeyed
        exchange = writer.pick([small_talk.greet, definitions.define, sums.add])(writer)
        return exchange.prompt
    count = writer.weighted([1, 2, 3, writer.between(4, 14)], [60, 20, 10, 10])[0]
    parts = [jumble(writer) if writer.chance(0.4) else writer.sentence() for _ in range(count)]
    text = ("\n" if writer.chance(0.1) else " ").join(parts)
    return writer.weighted([text, text.lower().rstrip("."), text.upper()], [85, 14, 1])[0]


def repeat(writer: Writer) -> Exchange:
    text = passage(writer).strip()
    question = writer.roughen(writer.expand(*QUESTIONS), closers=False).rstrip(".?! ")
    return Exchange(fill(question, text=text), "I should repeat the text exactly.", text, text)
