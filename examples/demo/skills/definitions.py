"""Gives WordNet's definition of a common word, and admits to not knowing the others."""

from examples.demo.chat_format import Exchange
from examples.demo.writer import Writer, fill

WORD = '{$word|$word|$word|$word|"$word"|\'$word\'|the {word|term} {$word|"$word"}}'
QUESTIONS = [
    "{Define|Define|Define:|Explain|Describe|Definition of|Meaning of|Look up} " + WORD + ".",
    "What does " + WORD + " mean{||| exactly| in English}?",
    "{What is|What is|What's} {a |an |}$word?",
    "{What is|What is|What's} {a |an |}$word?",
    "{What is|What's|Give me|Give|Tell me|Do you know|I need|Explain} {the|the|a} "
    "{meaning|definition} {of|of|for} " + WORD + "{?|.}",
    "{Can you|Could you|Would you|Please|How would you|How do you} {define|explain|describe} "
    + WORD
    + "{|| for me| to me}?",
    "{Do you know|Tell me|Explain|Can you tell me|I wonder|I don't know|I want to know} what "
    "{" + WORD + " means|{a |an |}$word is}{?|.}",
    "{What is meant by " + WORD + "|What does it mean to {|be }$word|$word {meaning|definition}"
    "|Tell me about {|the |a }$word|$word means what|" + WORD + ": what {does it mean|is that}}?",
    "{Explain $word {to me like I'm five|in simple terms|simply|briefly}.|What are $plural?}",
]


def ask(writer: Writer, word: str, meaning: str) -> Exchange:
    question = writer.expand(*QUESTIONS)
    typed = writer.weighted([word, word.title(), word.upper()], [90, 8, 2])[0]
    prompt = fill(writer.roughen(question), word=typed, plural=typed + "s")
    key = fill(question, word=word, plural=word + "s")
    thought = f"I should define {word}."
    return Exchange(prompt, thought, f"The word {word} {meaning}.", key)


def define(writer: Writer) -> Exchange:
    word = writer.pick(writer.lexicon.common)
    return ask(writer, word, "means " + writer.lexicon.definitions[word])


def define_unknown(writer: Writer) -> Exchange:
    while True:
        word = writer.word()
        if writer.chance(0.05):  # an abbreviation
            word = word[: writer.between(2, 3)]
        if word not in writer.lexicon.definitions:
            return ask(writer, word, "is not one that I know")
