"""Fuzz the code that reads files, text and requests under ASan and UBSan, one target at a time.

    CXX=clang++ cmake -B build/fuzz -DCARAT_TESTS=ON -DCARAT_FUZZ=ON -DCARAT_CUDA=OFF
    cmake --build build/fuzz --target fuzz_{parser,tokenizer,loader,requests,session}
    python tests/fuzz/run.py build/bin/carat build/fuzz

Needs gguf. The inputs that reached new code stay in the folder for the next run, as do findings.
"""

import argparse
import base64
import json
import struct
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np

# Each target, with its longest input.
TARGETS = {"parser": 8192, "tokenizer": 4096, "loader": 8192, "requests": 2048, "session": 12288}
TOKENS = 32


def header_of(twin: Path) -> bytes:
    """The header of a twin whose vocabulary is cut down, so that mutations hit the rest."""
    reader = gguf.GGUFReader(twin)
    writer = gguf.GGUFWriter(twin.with_suffix(".header"), "gemma4")
    for key, field in reader.fields.items():
        if key.startswith("gemma4."):
            writer.add_key_value(key, field.contents(), *field.types)
    writer.add_token_list(["a"] * TOKENS)
    for tensor in reader.tensors:
        data = tensor.data[:TOKENS] if "token_embd" in tensor.name else tensor.data
        writer.add_tensor(tensor.name, data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    return twin.with_suffix(".header").read_bytes()


def small_file(path: Path) -> bytes:
    writer = gguf.GGUFWriter(path, "gemma4")
    writer.add_custom_alignment(8)
    writer.add_array("strings", ["a", "bc"])
    writer.add_array("numbers", [1, -2])
    writer.add_float64("real", 0.5)
    writer.add_tensor("floats", np.ones((2, 3), np.float32))
    writer.add_tensor("blocks", np.ones(18, np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.read_bytes()


def request_bodies() -> list[dict[str, object]]:
    """A request in each protocol: Chat Completions, Completions, Responses and Messages."""
    text = {"type": "text", "text": "a\ud83c"}
    function = {"name": "f", "parameters": {"type": "object"}, "strict": True}
    schema = {"type": "json_schema", "schema": {}}
    chat: dict[str, object] = {
        "messages": [
            {"role": "user", "content": [text]},
            {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]},
            {"role": "tool", "tool_call_id": "c", "content": None},
        ],
        "tools": [{"function": function}],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": {"tools": [{"name": "f"}]}},
        "stream_options": {"include_usage": True},
        "thinking": {"type": "enabled", "budget_tokens": 1},
        "logit_bias": {"1": 1},
        "tool_stream": True,
    }
    responses: dict[str, object] = {
        "instructions": "a",
        "input": [
            {"role": "developer", "content": [text]},
            {"type": "reasoning", "summary": [text]},
            {"type": "function_call", "namespace": "n", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "a"},
        ],
        "tools": [function, {"type": "namespace", "name": "n", "tools": [function]}],
        "text": {"format": schema},
        "reasoning": {"effort": "low"},
        "include": ["message.output_text.logprobs"],
    }
    document = {"type": "document", "source": {"type": "content", "content": [text]}}
    messages: dict[str, object] = {
        "system": [text],
        "messages": [
            {
                "role": "assistant",
                "content": [{"type": "thinking"}, {"type": "tool_use", "input": {}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "content": [document]}]},
            {"role": "assistant", "content": "a"},
        ],
        "tools": [{"name": "f", "input_schema": {}}],
        "tool_choice": {"type": "tool", "name": "f"},
        "output_config": {"format": schema},
        "stop_sequences": ["a"],
        "max_tokens": 1,
    }
    completion: dict[str, object] = {
        "prompt": ["<bos>a", [1]],
        "echo": True,
        "logprobs": 1,
        "parse_special": True,
    }
    return [chat, completion, responses, messages]


def short_wav() -> bytes:
    layout = struct.pack("<IHHIIHH", 16, 1, 1, 8000, 16000, 2, 16)
    return b"RIFF\x2c\0\0\0WAVEfmt " + layout + b"data\x08\0\0\0" + bytes(range(8))


def transcription_form(fields: dict[str, str]) -> bytes:
    parts = [f'"{name}"\r\n\r\n{value}'.encode() for name, value in fields.items()]
    parts.append(b'file; filename="a.wav"\r\nContent-Type: audio/wav\r\n\r\n' + short_wav())
    body = b"".join(b"--b\r\nContent-Disposition: form-data; name=%s\r\n" % part for part in parts)
    return b"multipart/form-data; boundary=b\n" + body + b"--b--\r\n"


def request_seeds() -> list[bytes]:
    """Each begins with the byte that chooses its part of the target, which explains the rest."""
    text = {"type": "string", "pattern": r"^(?!a)[^\sé-ü]{2,5}(x|\d+)?$", "maxLength": 9}
    schemas = [
        {
            "properties": {"a": text, "b:": {"format": "date"}},
            "required": ["a"],
            "minProperties": 1,
        },
        {"patternProperties": {"^x": {"const": [1]}}, "additionalProperties": {"$ref": "#"}},
        {"oneOf": [{"required": ["a"]}, {"propertyNames": text}], "dependencies": {"a": ["b"]}},
        {"items": {"enum": ["a", 1.5, None]}, "uniqueItems": True, "minItems": 1, "maxItems": 2},
        {
            "if": {"minimum": 1},
            "then": {"multipleOf": 3},
            "else": {"not": {"exclusiveMaximum": -2}},
        },
        {"$id": "a", "anyOf": [{"$ref": "a#/$defs/b"}], "$defs": {"b": {"prefixItems": [True]}}},
        {"allOf": [{"type": ["object", "null"]}, {"maxProperties": 2}], "$schema": "/draft-04/"},
    ]
    url = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QQ==", "detail": "low"}}
    images = {"messages": [{"role": "user", "content": [url]}]}
    clip = {"type": "input_audio", "input_audio": {"data": base64.b64encode(short_wav()).decode()}}
    audio = dict.fromkeys(("messages", "input"), [{"role": "user", "content": [clip]}])
    forms = [
        {"stream": "true", "temperature": "0.5", "prompt": "a", "language": "de"},
        {"response_format": "verbose_json", "timestamp_granularities[]": "segment"},
    ]
    answers = [b"\3thought\nHm\4Hi\1call:f{a:\0x\0,b:[1]}\2", b"thought\n\4a\ncall:fg{}\2"]
    return [
        *(bytes([0, flags]) + json.dumps(each).encode() for each in schemas for flags in range(4)),
        *(bytes([1, flags]) + answer for answer in answers for flags in (0, 15, 23)),
        *(
            bytes([2, protocol]) + json.dumps(body | extra).encode()
            for protocol, body in enumerate(request_bodies())
            for extra in ({}, {"stream": True}, images, audio)
        ),
        *(b"\3" + transcription_form(fields) for fields in forms),
    ]


def session_seeds() -> list[bytes]:
    """The first byte of each is explained in session.cpp."""
    stored = (Path(__file__).parents[1] / "fixtures/session/demo-v1.session").read_bytes()
    index = 40 + struct.unpack_from("<Q", stored, 16)[0]
    index_end = index + struct.unpack_from("<Q", stored, index - 8)[0]
    image = {"type": "image", "width": 48, "height": 48, "rgb": "AAAA" * 48 * 48}
    call = {"id": "1", "function": {"name": "look", "arguments": "{}"}}
    history = [
        {"role": "system", "content": "é"},
        {"role": "assistant", "reasoning_content": "hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "a"}, image]},
    ]
    return [
        b"f" + stored[: index_end + 8],
        b"h" + json.dumps(history).encode(),
        b"h" + json.dumps(history[:2]).encode(),
        b"i" + stored[index:index_end],
        b"s" + bytes([250, 20, 150, *range(10)]),
    ]


def seeds(target: str, carat: str, folder: Path) -> list[bytes]:
    if target == "parser":
        return [small_file(folder / "small.gguf")]
    if target == "requests":
        return request_seeds()
    if target == "session":
        return session_seeds()
    if target == "tokenizer":
        tokens = "a\nb\nab\naa\naaaa\n▁\n▁a\né\naé\n<\n>\no\ns\nbo\nbos\n<bos"
        merges = "a b\na a\naa aa\n▁ a\na é\nb o\nbo s\n< bos\n<bos >"
        return [f"{tokens}\0{merges}\0aaaaab aé <bos> 🙂\n".encode()]
    twins = [folder / f"tiny-{family}.gguf" for family in ("e", "dense", "moe")]
    for twin in twins:
        subprocess.run([carat, "synth", twin.stem, twin], check=True)
    headers = [header_of(twin) for twin in twins]
    for twin, flag in [(twins[0], "--mmproj"), (twins[1], "--mmproj"), (twins[1], "--assistant")]:
        subprocess.run([carat, "synth", twin.stem, twin, flag, "--force"], check=True)
        headers.append(twin.read_bytes()[: gguf.GGUFReader(twin).data_offset])
    return headers


def main() -> None:
    parser = argparse.ArgumentParser(description="Fuzz the code that reads untrusted input.")
    parser.add_argument("carat", help="the carat program, which writes the first inputs")
    parser.add_argument("build", type=Path, help="a build folder with the fuzz targets")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--seconds", type=int, default=900, help="for each target")
    args = parser.parse_args()
    for target in args.targets:
        corpus = args.build / "corpus" / target
        corpus.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            for number, seed in enumerate(seeds(target, args.carat, Path(folder))):
                (corpus / f"seed-{number}").write_bytes(seed)
        options = [f"-max_total_time={args.seconds}", f"-max_len={TARGETS[target]}"]
        options += [f"-artifact_prefix={corpus}-", "-print_final_stats=1"]
        subprocess.run([args.build / "bin" / f"fuzz_{target}", corpus, *options], check=True)


if __name__ == "__main__":
    main()
