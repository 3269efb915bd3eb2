"""What tools are for: a few familiar purposes, and endless made-up ones to force generality."""

from dataclasses import dataclass
from enum import Enum, auto

from examples.demo.writer import Writer


class Kind(Enum):
    NAME = auto()
    WORD = auto()
    NUMBER = auto()


@dataclass(frozen=True)
class Topic:
    """Templates. In questions, $a and $b are the arguments and $p and $q their names."""

    subject: str
    names: str
    descriptions: str
    parameters: str
    kinds: list[Kind]
    questions: str


GET = "{get |get |get |fetch |find |lookup |check |query |||}"
RETURNS = "{Get|Gets|Returns|Return|Look up|Looks up|Find|Fetch|Check|Reports|Gives}"
ASK = "{what is|what is|what's|tell me|get|find|look up|check|show me|give me|can you {get|check}}"
PLACE = "{city|city|location|location|place|town|city_name|region}"
OPERANDS = "{a b|a b|x y|first second|left right|num1 num2}"

FAMILIAR = [
    Topic(
        "weather",
        GET + "{|current }{weather|weather|weather|forecast|temperature}",
        RETURNS + " the {|current }weather{| {in|for} a {|given }{city|location|place}}",
        PLACE,
        [Kind.NAME],
        "{" + ASK + " the {weather|weather|forecast|temperature}|what's the weather like|weather"
        "|what is the weather like|how is the weather|is it {raining|sunny|cold|hot}"
        "|how {warm|cold|hot} is it} {in|in|in|for|at} $a{|||| today| right now| now}?",
    ),
    Topic(
        "time",
        GET + "{|local |current }time",
        RETURNS + " the {|current |local }time in a {city|place|time zone}",
        "{timezone|zone|" + PLACE + "}",
        [Kind.NAME],
        "{what time is it|" + ASK + " the {|current |local }time|time} in $a{|| now}?",
    ),
    Topic(
        "time",
        GET + "{|current }{time|date|clock}",
        RETURNS + " the current {time|date and time}",
        "",
        [],
        "{what time is it|what day is it|" + ASK + " the {|current }{time|date}}{|| now| today}?",
    ),
    Topic(
        "search",
        "{|web |docs |wiki }search{|| web| files}",
        "{Search|Searches} {the web|the internet|documents|for information}",
        "{query|query|q|term|keyword|text}",
        [Kind.WORD],
        "{search{| the web| online} for|search|find {pages|information|news} {on|about}} $a.",
    ),
    Topic(
        "sum",
        "{add|add|sum|plus}{|| numbers}",
        "{Add|Adds|Returns the sum of} two {numbers|integers}",
        OPERANDS,
        [Kind.NUMBER, Kind.NUMBER],
        "{{what is|what's|calculate} {$a + $b|$a+$b|$a plus $b|the sum of $a and $b}"
        "|add $a and $b}?",
    ),
    Topic(
        "product",
        "{multiply|multiply|product|times}{|| numbers}",
        "{Multiply|Multiplies|Returns the product of} two {numbers|integers}",
        OPERANDS,
        [Kind.NUMBER, Kind.NUMBER],
        "{{what is|what's|calculate} {$a * $b|$a x $b|$a times $b}|multiply $a {by|and} $b}?",
    ),
    Topic(
        "route",
        GET + "{route|distance|flights|directions}",
        RETURNS + " {the route|the distance|a way} between two {places|cities}",
        "{origin destination|from to|start end|source target|from_city to_city}",
        [Kind.NAME, Kind.NAME],
        "{how far is it|how do I get|" + ASK + " {the route|the distance|flights}} from $a to $b?",
    ),
    Topic(
        "timer",
        "{set|start|create} {timer|alarm}",
        "{Set|Sets|Starts} a timer",
        "{minutes|duration|length}",
        [Kind.NUMBER],
        "{{set|start} {a timer|an alarm} for|wake me in|remind me in} $a minutes.",
    ),
]


def made_up(writer: Writer) -> Topic:
    subject = writer.noun() if writer.chance(0.8) else writer.word()
    if writer.chance(0.3):
        subject += " " + writer.expand(writer.noun(), "price|status|level|count|height|size|score")
    first = writer.expand(*[writer.noun()] * 3, PLACE, "name|id|item|" + writer.noun() + "_name")
    second = writer.noun() + writer.expand("|s")
    while second == first:
        second = writer.noun()
    about = f"{{{ASK} the {subject}|{ASK} the {subject}|{subject}}}"
    of = " {of|for|at|in|on} "
    text = writer.pick([Kind.NAME, Kind.NAME, Kind.WORD])
    shapes: list[tuple[list[Kind], str]] = [
        ([text], about + of + '{$a|$a|$a|$a|the $p $a|"$a"}{||||| today| now}?'),
        ([Kind.NUMBER], about + of + "{$p |number |}$a?"),
        ([text, Kind.NUMBER], about + of + "$a {{for|in|with} $b $q|with $q $b}?"),
        ([text, Kind.WORD], about + " {for|with} {$p $a and $q $b|$q $b and $p $a}?"),
        ([], about + "{|| now| today}?"),
    ]
    kinds, questions = writer.weighted(shapes, [10, 2, 4, 2, 1])[0]
    return Topic(
        subject,
        GET + subject + "{|||||| info| lookup| tool}",
        f"{{{RETURNS} the |{RETURNS} the |}}{subject}{{|{of}a {first}| {writer.noun()}}}",
        " ".join([first, second][: len(kinds)]),
        kinds,
        questions,
    )


def choose_topic(writer: Writer) -> Topic:
    if writer.chance(0.7):
        return made_up(writer)
    return writer.weighted(FAMILIAR, [6, 1, 1, 1, 1, 1, 1, 1])[0]
