"""Images in `carat serve`."""

import base64
import json
import struct
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import mock_hub
import openai
import test_download
from server import MESSAGES, RESPONSES, Server, user
from support import IMAGES, ProgramTest, mmproj, synthesised, twin
from test_images import FIRST, SECOND, TOKENS, chat


def part(url, **fields):
    return {"type": "image_url", "image_url": {"url": url, **fields}}


def image(file, **fields):
    data = file if isinstance(file, bytes) else file.read_bytes()
    return part("data:image/png;base64," + base64.b64encode(data).decode(), **fields)


def text(words):
    return {"type": "text", "text": words}


def ask(server, messages, **fields):
    with server.client() as client:
        return client.chat.completions.create(
            model="any", messages=messages, temperature=0, max_tokens=12, extra_body=fields
        )


def black_bmp(width, height, bits):
    rows = bytes((width * bits + 31) // 32 * 4 * height)
    start = 54 + (8 if bits == 1 else 0)
    header = struct.pack("<2s3I3i2H", b"BM", 0, 0, start, 40, width, height, 1, bits)
    return header.ljust(start, b"\0") + rows


class ImageServerTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.server = self.enterContext(Server(twin(), "--mmproj", mmproj(), "--image-tokens", 70))

    def answer(self, *parts):
        return ask(self.server, user(list(parts))).choices[0].message.content

    def usage(self, *parts, **fields):
        return ask(self.server, user(list(parts)), **fields).usage


class AnswerTest(ImageServerTest):
    def test_the_server_and_chat_agree(self):
        expected = self.carat(*chat("--image", FIRST, "--image", SECOND, "-p", "Which?"))[0]
        answer = self.answer(image(FIRST), image(SECOND), text("Which?"))
        self.assertEqual(answer.strip(), expected.strip())

    def test_the_three_protocols_agree(self):
        self.answer(image(FIRST), text("Which?"))  # so that all three find the same in the cache
        expected = self.answer(image(FIRST), text("Which?"))
        url = image(FIRST)["image_url"]["url"]
        parts = [
            {"type": "input_image", "image_url": url},
            {"type": "input_text", "text": "Which?"},
        ]
        response = self.server.post(
            RESPONSES, input=user(parts), temperature=0, max_output_tokens=12
        )
        self.assertEqual(response["output"][0]["content"][0]["text"], expected)
        source = {"type": "base64", "media_type": "image/bmp", "data": url.partition(",")[2]}
        blocks = [{"type": "image", "source": source}, text("Which?")]
        message = self.server.post(MESSAGES, messages=user(blocks), temperature=0, max_tokens=12)
        self.assertEqual(message["content"], [text(expected)])

        def tokens_with_result(content):
            call = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
            result = {"type": "tool_result", "tool_use_id": "a", "content": content}
            messages = [*user("Hi"), {"role": "assistant", "content": [call]}, *user([result])]
            return self.server.post(MESSAGES + "/count_tokens", messages=messages)["input_tokens"]

        image_tokens = self.usage(image(FIRST)).prompt_tokens - self.usage().prompt_tokens
        self.assertEqual(tokens_with_result(blocks) - tokens_with_result("Which?"), image_tokens)

    def test_images_keep_their_place_in_the_text(self):
        parts = [text("a"), text("é")]
        answers = {self.answer(*parts[:at], image(FIRST), *parts[at:]) for at in range(3)}
        self.assertEqual(len(answers), 3)

    def test_a_data_url_may_be_spelt_in_many_ways(self):
        data = (IMAGES / "interlaced.png").read_bytes()
        plain = self.answer(image(data))
        for url in [
            "DATA:application/octet-stream;BASE64," + base64.encodebytes(data).decode(),
            "data:;base64," + base64.urlsafe_b64encode(data).decode().rstrip("="),
        ]:
            self.assertEqual(self.answer(part(url)), plain)
            self.assertEqual(self.answer({"type": "image_url", "image_url": url}), plain)

    def test_the_budget_is_chosen_for_a_request_or_an_image(self):
        rest = self.usage(image(FIRST)).prompt_tokens - TOKENS[70]
        for tokens, of_image, of_request in [
            (TOKENS[140], {"detail": "auto"}, 140),
            (TOKENS[70], {"detail": "low"}, 140),
            (25 * 43, {"detail": "high"}, None),
            (TOKENS[280], {"detail": "low", "image_tokens": 280}, 140),
        ]:
            usage = self.usage(image(FIRST, **of_image), image_tokens=of_request)
            self.assertEqual(usage.prompt_tokens, rest + tokens)

    def test_the_cache_tells_images_of_one_size_apart(self):
        question = text("What is it? " * 20)
        cached = [
            self.usage(image(file), question).prompt_tokens_details.cached_tokens
            for file in (FIRST, SECOND, FIRST)
        ]
        self.assertLess(cached[1], 10)
        self.assertGreater(cached[2], TOKENS[70])

    def test_requests_at_once_each_get_their_own_image(self):
        # Unquantised, so that batching hardly changes the rounding.
        model = synthesised("twin.gguf", "tiny-e", "--types", "F32")
        server = self.enterContext(Server(model, "--mmproj", mmproj(), "--image-tokens", 70))

        def first_token(file):
            reply = ask(server, user([image(file)]), logprobs=True)
            return reply.choices[0].logprobs.content[0].logprob

        files = [FIRST, SECOND, IMAGES / "grey.jpg", IMAGES / "inset.gif"]
        with ThreadPoolExecutor(len(files)) as pool:
            together = list(pool.map(first_token, files))
        for file, logprob in zip(files, together, strict=True):
            self.assertAlmostEqual(first_token(file), logprob, delta=0.005)
        self.assertGreater(min(abs(a - b) for a, b in combinations(together, 2)), 0.01)

    def test_a_tool_may_answer_with_an_image(self):
        call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        history = [*user("Look."), {"role": "assistant", "tool_calls": [call]}]
        sizes = [
            ask(self.server, [*history, {"role": "tool", "content": parts}]).usage.prompt_tokens
            for parts in ([text("Here.")], [text("Here."), image(FIRST)])
        ]
        self.assertEqual(sizes[1] - sizes[0], TOKENS[70] + 2)

    def test_an_image_may_be_larger_than_the_limit_on_text(self):
        self.assertGreater(self.usage(image(black_bmp(2400, 2000, 24))).prompt_tokens, 60)


class RefusalTest(ImageServerTest):
    def assert_refused(self, parts, field, complaint, role="user", server=None):
        body = {"messages": [{"role": role, "content": parts}]}
        response = (server or self.server).fetch("/v1/chat/completions", body)
        self.assertEqual(response.status, 400, response.text)
        error = json.loads(response.text)["error"]
        self.assertEqual(error["param"], f"messages[0].content[{len(parts) - 1}].{field}")
        self.assertIn(complaint, error["message"])

    def test_an_address_is_never_fetched(self):
        site = mock_hub.Server(lambda _: mock_hub.Answer(200, {}, FIRST.read_bytes()))
        self.addCleanup(site.close)
        for url in (site.url + "/a.bmp", FIRST.as_uri(), str(FIRST)):
            self.assert_refused([part(url)], "image_url.url", "fetches no address")
            block = {"type": "image", "source": {"type": "url", "url": url}}
            for path, body in [
                (RESPONSES, {"input": user([{"type": "input_image", "image_url": url}])}),
                (MESSAGES, {"messages": user([block]), "max_tokens": 1}),
            ]:
                self.assertIn("fetches no address", self.server.fetch(path, body).text)
        self.assertEqual(site.requests, [])

    def test_errors_name_the_part_and_the_cause(self):
        for bad, field, complaint in [
            (part("data:image/png,abc"), "url", "such as data:image/jpeg;base64,"),
            (part("data:image/png;base64,ab!c"), "url", "base64 after the comma"),
            (part(None), "url", "a string"),
            (image(b""), "url", "an empty file"),
            (image(b"%PDF-1.7"), "url", "found PDF"),
            (image(SECOND.read_bytes()[:99]), "url", "cut short"),
            (image(black_bmp(70000, 1, 1)), "url", "65535 on a side"),
            (image(FIRST, detail="best"), "detail", "'low'"),
            (image(FIRST, image_tokens=100), "image_tokens", "70, 140"),
        ]:
            self.assert_refused([text("a"), image(FIRST), bad], f"image_url.{field}", complaint)
        self.assert_refused([image(FIRST)], "type", "only a user or a tool", role="system")
        self.assert_refused([image(FIRST)] * 65, "image_url", "at most 64 images")

    def test_small_files_cannot_fill_the_memory(self):
        # Each is too long for the context, which shows once its images are decoded.
        body = {"messages": user([image(black_bmp(1, 1, 24), detail="high")] * 64)}
        server = self.enterContext(Server(twin(), "--mmproj", mmproj(), "-c", 256))

        def status(_):
            return server.fetch("/v1/chat/completions", body).status

        with ThreadPoolExecutor(12) as pool:
            statuses = set(pool.map(status, range(12)))
        self.assertEqual(statuses - {400}, {429})
        self.assertEqual([status(n) for n in range(3)], [400] * 3)

    def test_a_server_that_cannot_see_says_why(self):
        for flags, complaint in [((), "need --mmproj"), (("--no-mmproj",), "turned off")]:
            with Server(twin(), *flags) as server:
                self.assert_refused([image(FIRST)], "image_url.url", complaint, server=server)


class DownloadTest(test_download.HubTest):
    def test_the_first_image_fetches_the_mmproj_and_a_failure_is_tried_again(self):
        self.hub.files = {"m.gguf": twin().read_bytes(), "mmproj.gguf": mmproj().read_bytes()}
        self.pull("e2b")
        server = self.enterContext(Server("e2b", variables=self.environment))
        ask(server, user("Hi"))
        self.assertEqual(len(self.hub.ranges()), 1)
        self.hub.listing = mock_hub.Answer(503, {})
        with self.assertRaisesRegex(openai.InternalServerError, "cannot get the mmproj"):
            ask(server, user([image(FIRST)]))
        self.hub.listing = None
        with ThreadPoolExecutor(3) as pool:
            replies = list(pool.map(lambda _: ask(server, user([image(FIRST)])), range(3)))
        self.assertTrue(all(reply.usage.prompt_tokens > TOKENS[280] for reply in replies))
        self.assertEqual(len(self.hub.ranges()), 2)
