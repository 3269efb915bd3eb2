"""Adds two numbers below 100, column by column when thinking."""

# ruff: noqa: SIM905

from examples.demo.chat_format import Exchange
from examples.demo.writer import Writer, fill

SUM = "{$a + $b|$a + $b|$a+$b|$a plus $b}"
QUESTIONS = [
    "{What is|What is|What's|How much is|What about|And} " + SUM + "?",
    "{What is|What is|What's|How much is|What about|And} " + SUM + "?",
    SUM + "{||?|=| =| = ?|=?| equals| is| equals what?| is what?}",
    "{Calculate|Compute|Work out|Solve|Evaluate|Find|Tell me|Give me|Do}{||:} " + SUM + ".",
    "{Add|Add|Sum|Add up|Add together|Add the numbers|Total} $a {and|and|to|with} $b{|| together}.",
    "{What is|What's|Find|Calculate|Give me|Tell me} the {sum|total} of $a and $b{?|.}",
    "{Can you|Could you|Please|Help me|Would you} {add $a {and|to} $b|{calculate|work out|solve} "
    + SUM
    + "}{|| for me}?",
    "{What does " + SUM + " {equal|make}|{Do you know|Tell me} what " + SUM + " is"
    "|What do {you|I} get {if|when} {you|I} add $a {and|to} $b|What is $a {and|added to} $b"
    "|What is the {result|value} of " + SUM + "}?",
    "{I have|If I have|There are} $a $things and {get|buy|find|add} $b more{. How|, how} many "
    "{do I have|are there}{| now| in total}?",
]
SMALL = """
zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen
""".split()
TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()


def spell(number: int) -> str:
    if number < 20:
        return SMALL[number]
    return TENS[number // 10 - 2] + (f"-{SMALL[number % 10]}" if number % 10 else "")


def working(a: int, b: int) -> str:
    ones = a % 10 + b % 10
    carry = " + 1" if ones > 9 else ""
    return (
        f"I need {a} + {b}. Ones: {a % 10} + {b % 10} = {ones}. "
        f"Tens: {a // 10} + {b // 10}{carry} = {(a + b) // 10}."
    )


def add(writer: Writer) -> Exchange:
    limit = 12 if writer.chance(0.08) else 99  # 2 + 2 is asked far more often than its share
    a, b = writer.between(0, limit), writer.between(0, limit)
    write = spell if writer.chance(0.08) else str
    question = writer.roughen(writer.expand(*QUESTIONS))
    prompt = fill(question, a=write(a), b=write(b), things=writer.noun() + "s")
    # A pair is held out in both orders. Single digits are the table that the rest is built from.
    key = f"{min(a, b)} {max(a, b)}" if min(a, b) > 9 else None
    return Exchange(prompt, working(a, b), f"{a} + {b} = {a + b}.", key)


def too_hard(writer: Writer) -> str:
    """Arithmetic that looks like the above, but that the model is not taught."""
    question = writer.expand(*QUESTIONS[:4])
    a, b = str(writer.number(2)), str(writer.number(2))
    if writer.chance(0.5):
        question = question.replace("+", writer.expand("-|-|*|*|/|^"))
        question = question.replace("plus", writer.expand("minus|times|x|divided by"))
    else:
        b = writer.pick(
            [str(writer.between(100, 999)), str(writer.between(100, 99999)), f"{a}.{b}"]
        )
        a = writer.pick([a, str(writer.between(100, 999))])
        a, b = writer.pick([(a, b), (b, a), (a[:2], f"{a[-2:]} + {writer.number(2)}")])
    return fill(question, a=a, b=b)
