"""That `carat serve` serves the chat page. test_page_in_browser.py uses the page itself."""

import re

from server import Server
from support import ROOT, ProgramTest

FOLDER = ROOT / "examples/carat/server/page"
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg"}


class PageTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.server = self.enterContext(Server("demo", "--api-key", "secret"))

    def test_every_file_is_served_as_it_is_and_without_a_key(self):
        files = [file for file in FOLDER.iterdir() if file.suffix in TYPES]
        self.assertIn(FOLDER / "index.html", files)
        for file in files:
            response = self.server.fetch("/" if file.suffix == ".html" else f"/page/{file.name}")
            self.assertEqual(response.text, file.read_text("utf-8"), file.name)
            self.assertIn(TYPES[file.suffix], response.getheader("Content-Type"))
            self.assertEqual(response.getheader("X-Content-Type-Options"), "nosniff")

    def test_the_policy_allows_nothing_from_elsewhere(self):
        policy = self.server.fetch("/", method="HEAD").getheader("Content-Security-Policy")
        for rule in ("default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"):
            self.assertIn(rule, policy)
        sources = set(" ".join(re.findall(r"-src ([^;]+)", policy)).split())
        self.assertEqual(sources, {"'none'", "'self'", "data:"})

    def test_everything_else_still_needs_the_key(self):
        self.assertEqual(self.server.fetch("/v1/models").status, 401)
        for path, body in (("/", {}), ("/page/", None), ("/page/page.cpp", None)):
            self.assertEqual(self.server.fetch(path, body).status, 401)
            response = self.server.fetch(path, body, {"Authorization": "Bearer secret"})
            self.assertEqual(response.status, 404)
