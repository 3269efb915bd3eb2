"""A `carat serve` on a free loopback port, for as long as a test or a test class lasts."""

import http.client
import json
import os
import re
import socket
import subprocess
import time

import openai
from support import CARAT, TIMEOUT

ENDLESS = {"max_tokens": 100_000, "ignore_eos": True}
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
# A question and a tool that the bundled model knows.
QUESTION, ANSWER = "What is 23 + 45?", "23 + 45 = 68."
PORT = {
    "type": "object",
    "properties": {"port": {"type": "string", "description": "Port name"}},
    "required": ["port"],
}


def user(text):
    return [{"role": "user", "content": text}]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)


class Endpoint:
    def __init__(self, port):
        self.port = port

    def client(self, key="none", **options):
        return openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key=key,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            **options,
        )

    def fetch(self, path, body=None, headers=None, method=None):
        """Returns the response, with its body as `text`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=10 * TIMEOUT)
        try:
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(
                method or ("GET" if body is None else "POST"), path, data, headers or {}
            )
            response = connection.getresponse()
            response.text = response.read().decode()
            return response
        finally:
            connection.close()

    def post(self, path, **fields):
        """Returns the JSON of a response that must succeed, or for a stream that of each event."""
        response = self.fetch(path, fields)
        if response.status != 200:
            raise AssertionError(response.text)
        if not fields.get("stream"):
            return json.loads(response.text)
        events = []
        for name, data in re.findall(r"^(?:event: (.*)\n)?data: (\{.*)\n\n", response.text, re.M):
            events.append(json.loads(data))
            if name != events[-1].get("type", ""):
                raise AssertionError(f"an event named {name} has the data {data}")
        return events

    def connect(self, data=b""):
        client = socket.create_connection(("127.0.0.1", self.port), TIMEOUT)
        client.sendall(data)
        return client

    def begin(self, path=CHAT, **fields):
        """Sends a request and returns the socket, unread."""
        body = json.dumps(fields).encode()
        head = f"POST {path} HTTP/1.1\r\nContent-Length: {len(body)}\r\n"
        return self.connect(f"{head}Connection: close\r\n\r\n".encode() + body)

    def metrics(self):
        lines = re.findall(r"^carat_(\w+) (\d+)$", self.fetch("/metrics").text, re.MULTILINE)
        return {name: int(value) for name, value in lines}

    def wait_for(self, running, waiting=0):
        wanted = {"requests_running": running, "requests_waiting": waiting}
        wait_until(lambda: wanted.items() <= self.metrics().items())


class Server(Endpoint):
    def __init__(self, model, *flags, variables=None):
        command = [CARAT, "serve", "-m", model, "--port", 0, "--device", "cpu", "-t", 1, *flags]
        environment = {name: value for name, value in os.environ.items() if name != "CARAT_API_KEY"}
        environment = variables or environment
        self.process = subprocess.Popen(
            list(map(str, command)), stderr=subprocess.PIPE, text=True, env=environment
        )
        greeting = self.process.stderr.readline()
        address = re.search(r"http://127\.0\.0\.1:(\d+)/v1", greeting)
        if address is None:
            self.__exit__()
            raise AssertionError(greeting)
        super().__init__(int(address[1]))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.process.stderr.close()


def read_all(client):
    with client, client.makefile("rb") as stream:
        return stream.read().decode()
