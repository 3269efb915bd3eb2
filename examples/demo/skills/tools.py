"""Calls one of the declared tools and reports its result."""

import json
from dataclasses import dataclass

from examples.demo.chat_format import Call, Exchange, Value, declaration
from examples.demo.skills.tool_topics import Kind, Topic, choose_topic
from examples.demo.writer import Writer, capitalise, fill

OPTIONS = "unit|units|format|language|limit|verbose|mode|days|precision|timeout|detail"


@dataclass(frozen=True)
class Tool:
    name: str
    topic: Topic
    parameters: list[str]  # the names of the topic's slots $a and $b
    declaration: str


def invent_name(writer: Writer, topic: Topic) -> str:
    parts = writer.expand(topic.names).split()
    if writer.chance(0.12):
        return parts[0] + "".join(map(capitalise, parts[1:]))
    return "_".join(parts)


def describe(writer: Writer, name: str, kind: str) -> dict[str, Value]:
    schema: dict[str, Value] = {"type": kind}
    if writer.chance(0.55):
        text = writer.expand(
            "{The |}$name{| name| to use| to look up}{|.}",
            "{Name of the|Which|The} $name{|, e.g. $example}",
            "$prose",
        )
        text = fill(
            text, name=name.replace("_", " "), example=writer.place(), prose=writer.prose(1)
        )
        schema["description"] = capitalise(text)
    return schema


def optional_parameter(writer: Writer) -> tuple[str, Value]:
    """One that no question mentions, and so no call has."""
    name = writer.expand(OPTIONS)
    schema = describe(writer, name, writer.expand("STRING|STRING|INTEGER|BOOLEAN"))
    if schema["type"] == "STRING" and writer.chance(0.7):
        made_up = writer.chance(0.5)
        schema["enum"] = [writer.word(), writer.word()] if made_up else ["celsius", "fahrenheit"]
    return name, schema


def invent(writer: Writer) -> Tool:
    topic = choose_topic(writer)
    names = writer.expand(topic.parameters).split()
    properties: dict[str, Value] = dict([optional_parameter(writer)] if writer.chance(0.25) else [])
    for name, kind in zip(names, topic.kinds, strict=True):
        json_type = writer.expand("INTEGER|INTEGER|NUMBER") if kind is Kind.NUMBER else "STRING"
        properties[name] = describe(writer, name, json_type)

    parameters: dict[str, Value] = {"type": "OBJECT"}
    if properties:
        parameters["properties"] = properties
    if names and writer.chance(0.85):
        parameters["required"] = list(names[:1] if writer.chance(0.15) else names)
    description = capitalise(writer.expand(topic.descriptions)) + writer.expand(".|.|")
    schema: dict[str, Value] = {"description": "" if writer.chance(0.04) else description}
    if properties or writer.chance(0.7):
        schema["parameters"] = parameters
    name = invent_name(writer, topic)
    return Tool(name, topic, names, declaration(name, schema))


def argument(writer: Writer, kind: Kind) -> Value:
    if kind is Kind.NUMBER:
        return writer.number(3)
    if kind is Kind.NAME:
        return writer.place()
    return writer.pick([writer.word, writer.word, writer.name, writer.code])()


def request(writer: Writer, tool: Tool) -> tuple[str, dict[str, Value]]:
    values = [argument(writer, kind) for kind in tool.topic.kinds]
    slots = dict(zip("ab", values, strict=False)) | dict(zip("pq", tool.parameters, strict=False))
    question = writer.roughen(capitalise(writer.expand(tool.topic.questions)))
    if writer.chance(0.06):
        question = writer.expand("Use {the tool|a tool|your tools|$tool}{.|:} ") + question
    return fill(question, tool=tool.name, **slots), dict(zip(tool.parameters, values, strict=True))


def reading(writer: Writer) -> Value:
    amount = writer.pick([writer.number(), writer.between(-99, 999) / 10])
    unit = writer.expand(
        " m| km| kg|%| degrees|°C| C| F| dollars| euros| minutes| " + writer.word()
    )
    clock = f"{writer.between(0, 23)}:{writer.between(0, 59):02}"
    sky = writer.expand("sunny|cloudy|rainy|clear|light rain|snow|ok|done|open")
    readings: list[Value] = [amount, f"{amount}{unit}", f"{sky}, {amount}{unit}", clock, sky]
    readings += [writer.word(), writer.name(), writer.code(), writer.chance(0.5)]
    return writer.weighted(readings, [6, 5, 1, 1, 1, 2, 2, 1, 1])[0]


def plain(value: Value) -> str:
    return value if isinstance(value, str) else str(value).lower()


def result(writer: Writer) -> tuple[dict[str, Value], str]:
    """What the tool returns, and the sentence that reports it."""
    keys = "{temperature|temp|condition|status|price|result|time|unit|city|count|humidity|total}"
    names = {writer.expand(keys, writer.noun()) for _ in range(writer.between(1, 3))} - {"value"}
    fields = {name: reading(writer) for name in sorted(names)}
    if fields and writer.chance(0.4):
        report = " and ".join(f"the {name} is {plain(value)}" for name, value in fields.items())
        return fields, capitalise(report) + "."
    text = json.dumps(fields, ensure_ascii=False)  # clients of a server often send JSON as a string
    value = writer.weighted([reading(writer), text, writer.sentence()], [8, 1, 1])[0]
    return {"value": value}, f"The result is {plain(value).removesuffix('.')}."


def call(writer: Writer, tool: Tool) -> Exchange:
    prompt, arguments = request(writer, tool)
    returned, report = result(writer)
    made = Call(tool.name, arguments, returned, "A tool can answer this.")
    return Exchange(prompt, "I should report the result.", report, tool.name, made)
