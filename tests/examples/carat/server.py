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

    def client(self, key="none"):
        return openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key=key,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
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

    def connect(self, data=b""):
        client = socket.create_connection(("127.0.0.1", self.port), TIMEOUT)
        client.sendall(data)
        return client

    def begin(self, **fields):
        """Sends a chat request and returns the socket, unread."""
        body = json.dumps(fields).encode()
        head = f"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n"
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
        self.process.communicate()


def read_all(client):
    with client, client.makefile("rb") as stream:
        return stream.read().decode()
