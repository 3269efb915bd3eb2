"""Takes note of facts and recalls them later."""

from dataclasses import dataclass, replace

from examples.demo import words
from examples.demo.chat_format import Exchange
from examples.demo.writer import Writer, capitalise, fill

REMEMBER = "{|||||Remember: |Remember this: |Remember that |Please remember that |Note that |FYI, }"
KEEP = "{|||||| Remember {that|it|this}.| Don't forget{| it}.| Keep that in mind.}"
ASK = "{What is|What is|What's|What was|Tell me|Do you remember|Do you know|Remind me of}"

# Other ways to state and to ask for some subjects.
IDIOMS = {
    "name": (
        "{I am called|Call me|You can call me|I'm|I am} $value",
        "{Who am I|What am I called}",
    ),
    "home": ("I {live in|am from|come from} $value", "Where {do I live|am I from|do I come from}"),
    "age": ("{I am|I'm} $value{ years old|}", "How old am I"),
    "job": ("I work as {a|an} $value", "What do I do{| for work| for a living}"),
    "favourite thing": ("I {like|love|really like|enjoy} $value", "What do I {like|love|enjoy}"),
}
NOTE_IDIOMS = (
    "{Remember|Memorize|Keep|Note} {the|this} $subject{|:} $value",
    "{What|Which} $subject did I {give you|tell you|say|ask you to remember}",
)
PET_IDIOMS = (
    "{My $pet is {called|named}|I have a $pet {called|named}} $value",
    "{What is my $pet called|What is the name of my $pet}",
)


@dataclass(frozen=True)
class Fact:
    subject: str
    value: str
    personal: bool = True  # "my name" rather than "the code"

    def idioms(self) -> tuple[str, str] | None:
        if self.subject.endswith("'s name"):
            pet = self.subject.removesuffix("'s name")
            return PET_IDIOMS[0].replace("$pet", pet), PET_IDIOMS[1].replace("$pet", pet)
        return IDIOMS.get(self.subject) if self.personal else NOTE_IDIOMS


def respell(writer: Writer, fact: Fact) -> Fact:
    """In American spelling half of the time, whichever way it was told."""
    if fact.subject in IDIOMS or writer.chance(0.5):
        return fact
    subject = fact.subject.replace("favourite", "favorite").replace("colour", "color")
    return replace(fact, subject=subject)


def invent(writer: Writer) -> Fact:
    anything = writer.pick([writer.word, writer.name, writer.code, lambda: str(writer.number(6))])()
    kind = writer.random()
    if kind < 0.2:
        return Fact("name", writer.name())
    if kind < 0.28:
        return Fact("home", writer.place())
    if kind < 0.38:
        if writer.chance(0.3):
            return Fact("age", str(writer.between(5, 99)))
        return Fact(writer.expand("job|favourite thing"), writer.word())
    if kind < 0.48:
        pet = writer.expand("dog|cat|dog|cat|sister|brother|friend|son|boss|" + writer.noun())
        return Fact(f"{pet}'s name", writer.name())
    if kind < 0.62:
        thing = writer.expand("colour|colour|food|animal|number|city|book|" + writer.noun())
        usual = writer.pick(words.COLOURS + words.FOODS + words.ANIMALS)
        return Fact(f"favourite {thing}", writer.pick([usual, anything]))
    secret = "{|secret |secret |magic |door |access |lucky }{code|word|number|password|key|PIN}"
    subject = writer.expand(secret, secret, writer.noun(), f"{writer.noun()} {writer.noun()}")
    return Fact(subject, anything, personal=writer.chance(0.3))


def statement(writer: Writer, fact: Fact) -> str:
    plain = ("My" if fact.personal else "The") + " $subject is $value"
    idioms = fact.idioms()
    text = writer.expand(idioms[0]) if idioms and writer.chance(0.4) else plain
    lead = writer.expand(REMEMBER) if text.startswith(("I", "My", "The")) else ""
    if lead and not text.startswith("I"):
        text = text[0].lower() + text[1:]
    if not lead and text == plain and not fact.personal and writer.chance(0.1):
        text = "$subject: $value"
    text = writer.roughen(f"{lead}{text}.{writer.expand(KEEP)}", closers=False)
    return fill(text, subject=respell(writer, fact).subject, value=fact.value)


def question(writer: Writer, fact: Fact) -> str:
    subject = ("my" if fact.personal else "the") + " $subject"
    plain = writer.expand(
        *[f"{ASK} {subject}{{||| again}}"] * 3,
        f"{{What did I say {subject} {{is|was}}|Can you {{recall|remember|tell me}} {subject}"
        f"|{{Do you remember|Can you tell me}} what {subject} is}}",
    )
    idioms = fact.idioms()
    text = writer.expand(idioms[1]) if idioms and writer.chance(0.4) else plain
    return fill(writer.roughen(text + "?"), subject=fact.subject)


def buried(writer: Writer, text: str) -> str:
    """Between sentences that do not matter."""
    before, after = writer.prose(writer.between(0, 5)), writer.prose(writer.between(1, 20))
    return f"{before} {text}{'.' * text[-1].isalnum()} {after}".strip()


def tell(writer: Writer, facts: list[Fact], correction: bool = False) -> Exchange:
    prompt = writer.expand("|Actually, |No, |Sorry, |Correction: |Wait, ") if correction else ""
    prompt += statement(writer, facts[0])
    for fact in facts[1:]:
        prompt = (
            prompt.rstrip(".?! ") + writer.expand(". |. | and |, and |, ") + statement(writer, fact)
        )
    if writer.chance(0.05):
        prompt = buried(writer, prompt)
    return Exchange(prompt, "This is a fact to keep.", "Got it. I will remember that.", None)


def answer(fact: Fact) -> str:
    if fact.subject == "home" and fact.personal:
        return f"You live in {fact.value}."
    if fact.subject == "favourite thing":
        return f"You like {fact.value}."
    return capitalise(f"{'your' if fact.personal else 'the'} {fact.subject} is {fact.value}.")


def recall(writer: Writer, fact: Fact, state_first: bool = False) -> Exchange:
    asked = respell(writer, fact)
    prompt = question(writer, asked)
    if state_first:
        told = statement(writer, fact)
        told = buried(writer, told) if writer.chance(0.6) else told + "." * told[-1].isalnum()
        prompt = told + writer.expand(" | |\n|\n\n") + prompt
    return Exchange(prompt, "I should look back for this.", answer(asked), fact.value)


def recall_untold(writer: Writer, fact: Fact) -> Exchange:
    prompt = question(writer, respell(writer, fact))
    key = None if fact.personal else prompt  # "What is my name?" is too usual to leave out
    return Exchange(prompt, "I should look back for this.", "You have not told me that.", key)
