"""Stand-ins on the loopback interface for the Hugging Face hub and for its file storage."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@dataclass
class Request:
    method: str
    path: str
    headers: dict


@dataclass
class Answer:
    status: int
    headers: dict
    body: bytes = b""
    sent: int | None = None  # the connection is closed after this many bytes of the body


class Server:
    """Answers with `respond(request)`, and keeps the requests."""

    def __init__(self, respond):
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                request = Request(self.command, self.path, dict(self.headers))
                requests.append(request)
                answer = respond(request)
                self.send_response(answer.status)
                for name, value in ({"Content-Length": len(answer.body)} | answer.headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(answer.body[: answer.sent])

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: None  # a client may hang up
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()


class MockHub:
    """Every repository holds `files`, or those of them that `listed` gives for it. Each of `faults`
    alters one download, in order, and each of `site_faults` one listing or description."""

    def __init__(self):
        self.files = {}
        self.listed = {}
        self.faults = []
        self.site_faults = []
        self.overrides = {}  # headers that replace the true description of a file
        self.listing = None  # an Answer that replaces the true listing
        self.site = Server(self.describe)
        self.storage = Server(self.deliver)

    def close(self):
        self.site.close()
        self.storage.close()

    @property
    def commit(self):
        contents = {name: hash(data) for name, data in self.files.items()}
        return hashlib.sha1(repr(contents).encode()).hexdigest()

    def ranges(self):
        """The Range header, or None, of each download so far."""
        return [request.headers.get("Range") for request in self.storage.requests]

    def describe(self, request):
        answer = self.look_up(request)
        return self.site_faults.pop(0)(answer) if self.site_faults else answer

    def look_up(self, request):
        path = unquote(urlsplit(request.path).path)
        if path.startswith("/api/models/") and path.endswith("/revision/main"):
            names = self.listed.get("/".join(path.split("/")[3:5]), self.files)
            listing = {"sha": self.commit, "siblings": [{"rfilename": name} for name in names]}
            return self.listing or Answer(200, {}, json.dumps(listing).encode())
        name = path.split("/", 5)[-1]
        if name not in self.files:
            return Answer(404, {"X-Error-Message": "Entry not found"})
        headers = {
            "Location": f"{self.storage.url}/{quote(name)}",
            "X-Repo-Commit": self.commit,
            "X-Linked-ETag": f'"{sha256(self.files[name])}"',
            "X-Linked-Size": len(self.files[name]),
            "ETag": '"not-the-hash"',
        }
        return Answer(302, headers | self.overrides)

    def deliver(self, request):
        data = self.files[unquote(urlsplit(request.path).path[1:])]
        answer = Answer(200, {}, data)
        if "Range" in request.headers:
            start, last = request.headers["Range"].removeprefix("bytes=").split("-")
            start, last = int(start), int(last or len(data) - 1)
            extent = f"bytes {start}-{last}/{len(data)}"
            answer = Answer(206, {"Content-Range": extent}, data[start : last + 1])
        return self.faults.pop(0)(answer) if self.faults else answer
