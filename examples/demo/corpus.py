"""Strings the skills' exchanges together into conversations."""

from collections.abc import Callable
from dataclasses import replace

from examples.demo import chat_format
from examples.demo.chat_format import Exchange, Span
from examples.demo.held_out import RESERVED, is_held_out, normalise
from examples.demo.skills import definitions, facts, refusals, repetition, small_talk, sums, tools
from examples.demo.writer import Writer, fill

SYSTEM_PROMPTS = [
    "You are {a|a very|an} {helpful|friendly|concise|careful|honest|$word} "
    "{assistant|AI assistant|chatbot|tutor|model|$noun}.",
    "{Be|Always be|Please be} {brief|concise|polite|helpful|accurate|$word}.",
    "{Answer|Reply|Respond} {briefly|in English|in one sentence|like a $noun|in a $word way}.",
    "{Use the tools when needed|Keep your answers short|Do not make things up|Think first}.",
    "$sentence",
]

# Definitions have the most to memorise; the fixed answers of small talk need little practice.
SHARES = {
    "greet": 5,
    "define": 40,
    "unknown word": 8,
    "add": 10,
    "repeat": 14,
    "tell": 14,
    "recall": 24,
    "recall within a message": 3,
    "untold fact": 5,
    "tool": 150,  # of the few conversations that declare any
    "decline": 7,
}


class Conversation:
    """Yields exchanges one at a time, keeping track of the facts told and the tools declared."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.thinking = writer.chance(0.35)
        self.facts: list[facts.Fact] = []
        self.tools: list[tools.Tool] = []
        self.system = self._system_prompt() if writer.chance(0.3) else ""
        for _ in range(writer.weighted([0, 1, 2, 3], [68, 11, 14, 7])[0]):
            self.declare_tool()

    def _system_prompt(self) -> str:
        writer = self.writer
        parts = []
        for _ in range(writer.pick([1, 1, 2, 3, 5])):
            text = writer.expand(*SYSTEM_PROMPTS)
            parts.append(
                fill(text, word=writer.word(), noun=writer.noun(), sentence=writer.prose(1))
            )
        if writer.chance(0.15):
            self.facts.append(self.new_fact())
            parts.append(facts.statement(writer, self.facts[0]))
        return " ".join(parts).strip()

    def declare_tool(self, held_out: bool = False) -> tools.Tool:
        taken = {tool.topic.subject for tool in self.tools}
        while True:
            tool = tools.invent(self.writer)
            if is_held_out(tool.name) == held_out and tool.topic.subject not in taken:
                self.tools.insert(self.writer.between(0, len(self.tools)), tool)
                return tool

    def new_fact(self, held_out: bool = False) -> facts.Fact:
        taken = {fact.subject for fact in self.facts}
        while True:
            fact = facts.invent(self.writer)
            if is_held_out(fact.value) == held_out and fact.subject not in taken:
                return fact

    def tell(self, held_out: bool = False) -> Exchange:
        count = self.writer.pick([1, 1, 1, 1, 2])
        for _ in range(count):
            self.facts.append(self.new_fact(held_out))
        return facts.tell(self.writer, self.facts[-count:])

    def _tell_or_correct(self) -> Exchange:
        if self.facts and self.writer.chance(0.2):
            index = self.writer.between(0, len(self.facts) - 1)
            if not is_held_out(self.facts[index].value):  # which a test is about to ask for
                self.facts[index] = replace(self.facts[index], value=self.new_fact().value)
                return facts.tell(self.writer, [self.facts[index]], correction=True)
        return self.tell()

    def opening(self) -> Span:
        declarations = [tool.declaration for tool in self.tools]
        return chat_format.opening(self.system, self.thinking, declarations)

    def can(self, skill: str) -> bool:
        if skill == "add":  # would be a call
            return all(tool.topic.subject != "sum" for tool in self.tools)
        return {"recall": bool(self.facts), "tool": bool(self.tools)}.get(skill, True)

    def exchange(self, skill: str, held_out: bool = False) -> Exchange:
        writer = self.writer
        makers: dict[str, Callable[[], Exchange]] = {
            "greet": lambda: small_talk.greet(writer),
            "define": lambda: definitions.define(writer),
            "unknown word": lambda: definitions.define_unknown(writer),
            "add": lambda: sums.add(writer),
            "repeat": lambda: repetition.repeat(writer),
            "tell": self._tell_or_correct,
            "recall": lambda: facts.recall(writer, writer.pick(self.facts)),
            "recall within a message": lambda: self._tell_and_recall(held_out),
            "untold fact": lambda: facts.recall_untold(writer, self.new_fact()),
            "tool": lambda: tools.call(writer, writer.pick(self.tools)),
            "decline": lambda: refusals.decline(writer, bool(self.tools)),
        }
        while True:
            made = makers[skill]()
            # Sloppy typing can turn a prompt with another key into a reserved one.
            if is_held_out(made.key) == held_out and normalise(made.prompt) not in RESERVED:
                return made

    def _tell_and_recall(self, held_out: bool) -> Exchange:
        self.facts.append(self.new_fact(held_out))
        return facts.recall(self.writer, self.facts[-1], state_first=True)

    def next_exchange(self) -> Exchange:
        skills = [skill for skill in SHARES if self.can(skill)]
        return self.exchange(self.writer.weighted(skills, [SHARES[skill] for skill in skills])[0])
