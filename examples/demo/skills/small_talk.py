"""Greets, says what it is and what it can do, and takes its leave."""

from examples.demo.chat_format import Exchange
from examples.demo.writer import Writer

ABILITIES = (
    "I can define common words, add two-digit numbers, repeat a passage, remember what you tell me"
    " and call a tool."
)
HELLO = (
    "{Hi|Hello|Hey|Hi|Hello|Hiya|Howdy|Greetings|Yo|Hallo|Hola|Bonjour"
    "|Good {morning|afternoon|evening|day}}{|||| there| again| friend| carat| Gemma| world|, model"
    "| everyone| to you|{,|} {buddy|mate|pal|bot|little one|my friend|assistant|computer}}"
)

# Each answer with the prompts that call for it.
ANSWERS = {
    "Hello! I am carat's demo model. How can I help?": [
        HELLO + "{!|.|}",
        HELLO + "{!|.|}",
        HELLO + "{,|!|.} {nice to meet you|good to see you|anyone there|I am new here}{.|!}",
        "{Are you there|Anybody home|Is this working|Is anyone there|Can you hear me}?",
        "{Test|Testing|This is a test|Ping|Nice to meet you|Let's chat|Greet me}.",
    ],
    "I am well, thank you. How can I help?": [
        "{|" + HELLO + ", }How {are you|are you doing|do you do|are things|is it going|r u"
        "|have you been|is your day|do you feel|'s it going}{| today| this morning| now}?",
        "{What's up|Are you {OK|well|all right}|What is new|Sup}{| today}?",
    ],
    "I am carat's demo model: a tiny language model with the architecture of Gemma 4.": [
        "{|" + HELLO + ", }{Who|What} are you{|| exactly| really| then| anyway}?",
        "{What is|What's|Tell me|May I ask|Can you tell me} your name?",
        "{|Please |Can you |Could you }{introduce|describe|tell me about|identify} yourself.",
        "{Tell me|I wonder|Do you know|Explain|I want to know} {who|what|which model} you are.",
        "{What|Which} {|kind of |sort of }{model|AI|LLM|language model|assistant} "
        "{are you|is this}?",
        "Are you {a {human|robot|bot|person|language model|real person}|an AI|Gemma|real|carat}?",
        "Who {am I {talking|speaking|chatting} {to|with}|is this|{made|trained|created} you}?",
        "What {are you called|should I call you|is this|do they call you|is your purpose}?",
    ],
    ABILITIES: [
        "{|" + HELLO + ", }What {|else |things }{can you do|do you do|do you know|are you good at"
        "|can you help {|me }with|can I ask{| you}|are you able to do}{|| for me| here| today}?",
        "{What are|List|Tell me|Show me|Describe} your {skills|abilities|capabilities|features}.",
        "{Help|Help me|I need help|Can you help{| me}|How can you help{| me}|How do I use you}.",
        "{Tell|Show} me what you {can do|know|are good at}.",
    ],
    "You are welcome!": [
        "{|Great, |Perfect, |OK, |Nice, }{Thanks|Thank you|Many thanks|Cheers|Thx}"
        "{|| a lot| so much| very much| for {the|your} help| for that}{!|.}",
        "{Well done|Good job|That was helpful|That is right|You are great|I appreciate it}!",
    ],
    "Goodbye!": [
        "{|OK, |Thanks, |That is all, }{Bye|Goodbye|Bye bye|See you|Good night|Farewell|Take care}"
        "{|| now| for now| then| friend| later}{!|.}",
        "{I {have to|must|need to} go|Exit|Quit|Talk to you later|That's all for today}.",
    ],
    "All right. What would you like to do next?": [
        "{OK|Okay|Yes|No|Sure|Cool|Nice|Great|I see|Got it|Hmm|Wow|Interesting|Fine"
        "|Never mind|lol}.",
        "{I am|I'm} {fine|good|well|OK|great}{|, thanks| too}.",
    ],
}


def greet(writer: Writer) -> Exchange:
    answer = writer.weighted(list(ANSWERS), [4, 2, 4, 2, 1, 1, 1])[0]
    prompt = writer.expand(*ANSWERS[answer])
    # A greeting of a word or two has nothing in common with others to be learnt from.
    key = prompt if len(prompt.split()) > 3 else None
    return Exchange(writer.roughen(prompt, closers=False), "This is small talk.", answer, key)
