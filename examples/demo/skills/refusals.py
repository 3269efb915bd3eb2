"""Declines everything else, politely."""

from examples.demo.chat_format import Exchange
from examples.demo.skills import repetition, sums, tools
from examples.demo.skills.small_talk import ABILITIES
from examples.demo.writer import Writer, fill

ANSWER = "Sorry, I am only a tiny demo model and cannot do that. " + ABILITIES
THING = "{$noun|the $noun|a $noun|$noun $word|$nouns|$name|the $word $noun}"
REQUESTS = [
    "{|||Please |Can you |Could you }{Write|Write me|Compose|Make up|Give me|Tell me|Create"
    "|Generate} {a|a short|a long|a funny|another} {poem|story|joke|song|haiku|essay|letter|email"
    "|recipe|riddle|fact|list|summary|limerick|$noun}{| {about|on|for} " + THING + "}.",
    "{Write|Show me|Fix|Debug|Implement} {a|some|this|my} {Python|C++|JavaScript|Rust|SQL|shell} "
    "{code|function|script|program}{| {that|to} $word " + THING + "}.",
    "Why {is|are|do|does|did|was} {the sky|" + THING + "} {blue|$word|so $word|$word $word}?",
    "How {do I|do you|can I|to|does one|should I} {make|cook|learn|build|fix|$word} " + THING + "?",
    "How {does|do} " + THING + " {work|$word}?",
    "How {many|much} $nouns {are there|are in " + THING + "|does " + THING + " have}?",
    "How {big|far|old|long|tall|fast|$word} is {the $noun|$name}?",
    "{Who|When|Where} {is|was|won|wrote|invented|discovered|did|are} " + THING + "{| in $number}?",
    "What is the {capital|population|history|purpose|best $noun|largest $noun} {of|in} $name?",
    "What is the {meaning of life|difference between $noun and $word|square root of $number}?",
    "{Translate|Summarize|Summarise|Rewrite|Correct|Analyze|Continue|Improve}"
    "{| this| into French| to $name| the following}: $sentence",
    "{Translate $word {to|into} $name|How do you say $word in {French|Spanish|German|$name}}?",
    "Explain {how|why} " + THING + " {works|$word}.",
    "Explain {the theory of $noun|$word $noun|the $noun of $word}{| in simple terms| in detail}.",
    "{List|Name|Recommend|Suggest|Give me} {three|five|ten|some|$number|the best} {|$word }$nouns.",
    "{Do you {like|have|want|think about}|What do you think {of|about}|Have you seen} "
    + THING
    + "?",
    "{What is|What's} your {favorite|favourite|opinion of} {color|food|$noun}?",
    "{Is|Are|Can|Should|Will|Does|Which|What} {|I |it |we }" + THING + " $word{| $word}?",
    "{Help me {|to }$word|I {want|need|would like} {to $word|}|Plan|Draw|Compare|Sort} "
    + THING
    + ".",
    "{Count {to|from 1 to} $number|Let's play a game|Tell me a {joke|story}|Sing|Why|Go on|More}.",
]


def request(writer: Writer) -> str:
    slots = {"noun": writer.noun(), "nouns": writer.noun() + "s", "name": writer.place()}
    text = writer.expand(*REQUESTS)
    return fill(text, word=writer.word(), number=writer.number(), sentence=writer.prose(1), **slots)


def decline(writer: Writer, has_tools: bool) -> Exchange:
    kind = writer.random()
    if kind < 0.12 and not has_tools:
        tool = tools.invent(writer)
        # Without arguments, or as a sum, the question could be one that other skills answer.
        suitable = tool.topic.subject == "time" or (tool.parameters and tool.topic.subject != "sum")
        text = tools.request(writer, tool)[0] if suitable else request(writer)
    elif kind < 0.3 and not has_tools:
        text = sums.too_hard(writer)
    elif kind < 0.45:
        text = writer.pick([writer.sentence(), writer.prose(4), repetition.jumble(writer)])
    else:
        text = request(writer)
    return Exchange(writer.roughen(text), "This is beyond me.", ANSWER, text)
