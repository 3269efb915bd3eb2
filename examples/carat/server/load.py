"""Measures the tokens a second that `carat serve` streams to many clients at once.

    python3 examples/carat/server/load.py --port 8080 --streams 64 --tokens 512

It needs only the standard library. Events are not parsed while the clock runs, so that one Python
thread can keep up with a GPU.
"""

import argparse
import json
import re
import selectors
import socket
import time


def request(stream: int, options: argparse.Namespace) -> bytes:
    fields = {
        "messages": [{"role": "user", "content": f"Tell story number {stream}."}],
        "max_tokens": options.tokens,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    body = json.dumps(fields | json.loads(options.fields))
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: {options.host}\r\nConnection: close\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def tokens_in(response: bytes) -> int:
    usage = re.search(rb'"completion_tokens":(\d+)', response)
    if usage is None:
        raise SystemExit(f"a stream failed: {response[-300:].decode(errors='replace')}")
    return int(usage[1])


def run_round(options: argparse.Namespace) -> tuple[int, float]:
    """Returns the tokens generated, and the seconds from the first request to the last byte."""
    address = (options.host, options.port)
    responses = {socket.create_connection(address): bytearray() for _ in range(options.streams)}
    with selectors.DefaultSelector() as selector:
        start = time.perf_counter()
        for stream, client in enumerate(responses):
            client.sendall(request(stream, options))
            selector.register(client, selectors.EVENT_READ, client)
        while selector.get_map():
            for key, _ in selector.select():
                piece = key.data.recv(1 << 16)
                responses[key.data] += piece
                if not piece:
                    selector.unregister(key.data)
                    key.data.close()
        seconds = time.perf_counter() - start
    return sum(tokens_in(bytes(response)) for response in responses.values()), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--streams", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=512, help="in each answer")
    parser.add_argument("--rounds", type=int, default=3, help="the first also warms the server up")
    parser.add_argument("--fields", default="{}", help="more fields for each request, as JSON")
    options = parser.parse_args()
    for _ in range(options.rounds):
        tokens, seconds = run_round(options)
        rate = tokens / seconds
        print(f"{options.streams} streams: {tokens} tokens in {seconds:.2f} s, {rate:.0f} a second")


if __name__ == "__main__":
    main()
