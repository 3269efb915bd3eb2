"""`carat serve` as a server: who may use it, its limits, and clients that misbehave."""

import contextlib
import gzip
import json
import re
import signal
import subprocess
import sys
import time
import unittest
import zlib
from pathlib import Path

from server import CHAT, ENDLESS, MESSAGES, RESPONSES, Server, read_all, user, wait_until
from support import TIMEOUT, ProgramTest, twin

ALLOW_ORIGIN = "Access-Control-Allow-Origin"
SHORT = {"messages": user("Hi"), "max_tokens": 2}


class ServeTest(ProgramTest):
    def serve(self, *flags):
        return self.enterContext(Server(twin(), *flags))

    def assert_error(self, response, status, complaint=""):
        self.assertEqual(response.status, status, response.text)
        error = json.loads(response.text)["error"]
        self.assertEqual(error.keys(), {"message", "type", "param", "code"})
        self.assertIn(complaint, error["message"])

    def test_health_names_the_device_and_the_kernels(self):
        health = json.loads(self.serve("--isa", "portable", "-a", 'a"b').fetch("/health").text)
        self.assertEqual(
            (health["status"], health["device"], health["model"]), ("ok", "cpu", 'a"b')
        )
        self.assertIn("portable", health["backend"])

    def test_foreign_hosts_and_origins_are_refused(self):
        server = self.serve()
        for name in ("example.test", "localhost.example.test", "127.0.0.1.example.test:80"):
            self.assert_error(server.fetch("/health", headers={"Host": name}), 403, "Host")
            self.assert_error(
                server.fetch(CHAT, SHORT, {"Origin": f"http://{name}"}), 403, "Origin"
            )
        self.assert_error(server.fetch(CHAT, SHORT, {"Origin": "null"}), 403)
        for name in ("localhost", "LocalHost:3000", "[::1]:80", "[::1]"):
            headers = {"Host": name, "Origin": f"http://{name}"}
            response = server.fetch(CHAT, headers=headers, method="OPTIONS")
            self.assertEqual(response.status, 200)
            self.assertEqual(response.headers["Access-Control-Allow-Origin"], headers["Origin"])

    def test_what_no_web_page_can_forge_is_allowed(self):
        server = self.serve()
        for host in ("host.docker.internal:8080", "host.containers.internal", "app.localhost"):
            own_page = {"Host": host, "Origin": f"http://{host}"}
            self.assertEqual(server.fetch(CHAT, SHORT, own_page).status, 200)
        for origin in ("vscode-webview://0a1b2c", "http://tauri.localhost", "app://obsidian.md"):
            response = server.fetch(CHAT, SHORT, {"Origin": origin})
            self.assertEqual((response.status, response.headers[ALLOW_ORIGIN]), (200, origin))
        for origin in ("http://host.docker.internal", "chrome-extension://a", "http://xlocalhost"):
            self.assert_error(
                server.fetch(CHAT, SHORT, {"Origin": origin}), 403, f"--allow-origin {origin}"
            )
        self.assert_error(
            server.fetch(CHAT, SHORT, {"Host": "a.test:80"}), 403, "--allow-host a.test"
        )

    def test_flags_allow_other_hosts_and_origins(self):
        origins = ("--allow-origin", "https://Chat.test:443/,moz-extension://*")
        server = self.serve(*origins, "--allow-host", "a.test", "--allow-host", "B.test:80")
        for host, status in (("a.test:1", 200), ("b.test", 200), ("c.a.test", 403)):
            self.assertEqual(server.fetch("/health", headers={"Host": host}).status, status)
        for origin, is_allowed in [
            ("https://chat.test", True),
            ("moz-extension://0a1b", True),
            ("http://chat.test", False),
            ("https://chat.test.example.test", False),
        ]:
            response = server.fetch(CHAT, headers={"Origin": origin}, method="OPTIONS")
            expected = (200, origin) if is_allowed else (403, None)
            self.assertEqual((response.status, response.headers[ALLOW_ORIGIN]), expected)
        anybody = self.serve("--allow-origin", "*", "--allow-host", "*")
        self.assertEqual(
            anybody.fetch(CHAT, SHORT, {"Host": "a.test", "Origin": "null"}).status, 200
        )
        for flag, value in (("--allow-origin", "chat.test"), ("--allow-host", "http://a.test")):
            self.assertIn("expected a", self.refused("serve", "-m", twin(), flag, value, code=2))

    def test_each_request_has_a_line_in_the_log_without_its_content(self):
        server = self.serve()
        secret = {"messages": user("secret " * 40), "max_tokens": 3, "ignore_eos": True}
        usage = server.post(CHAT, **secret)["usage"]
        lines = [server.process.stderr.readline()]
        for path, body in [
            (MESSAGES + "?secret", secret | {"stream": True}),
            (CHAT, secret | {"tool_choice": {"function": {"name": "secret"}}}),
            ("/%1b%0a" + "a" * 9000, None),
        ]:
            server.fetch("/health")
            server.fetch(path, body)
            lines.append(server.process.stderr.readline())
        with server.begin(RESPONSES, input="secret", stream=True, ignore_eos=True):
            server.wait_for(running=1)
        lines.append(server.process.stderr.readline())

        speeds = r" cached\) at [\d.]+ tokens/s, 3 generated at [\d.]+ tokens/s$"
        start = rf" 200 in [\d.]+ s: {usage['prompt_tokens']} prompt tokens \("
        self.assertRegex(lines[0], f"POST {CHAT}{start}0{speeds}")
        self.assertRegex(lines[1], rf"POST {MESSAGES}{start}[1-9]\d*{speeds}")
        self.assertIn(f"POST {CHAT} 400 in ", lines[2])
        self.assertRegex(lines[3], r"^carat: GET /[ -~]{,120} 404 in ")
        self.assertRegex(lines[4], rf"POST {RESPONSES} 499 in .* generated")
        self.assertNotIn("secret", "".join(lines))

    def test_a_log_that_nobody_reads_does_not_stop_the_server(self):
        server = self.serve()
        request = b"GET /" + b"a" * 100 + b" HTTP/1.1\r\n\r\n"
        for _ in range(10):
            client = server.connect(request * 100 + b"GET /health HTTP/1.0\r\n\r\n")
            self.assertEqual(read_all(client).count(" 404 "), 100)
        server.process.stderr.close()
        for _ in range(2):
            self.assertEqual(server.fetch(CHAT, SHORT).status, 200)

    def test_histograms_count_first_tokens_and_the_gaps_between_tokens(self):
        server = self.serve()
        (seven,) = server.post("/tokenize", content="7")["tokens"]
        for path, is_streamed in ((CHAT, False), (MESSAGES, True)):
            server.post(
                path, messages=user("Hi"), max_tokens=5, logit_bias={seven: 100}, stream=is_streamed
            )
        text = server.fetch("/metrics").text
        for name, count in (("time_to_first_token", 2), ("inter_token_latency", 8)):
            name = f"carat_{name}_seconds"
            self.assertIn(f"# TYPE {name} histogram", text)
            buckets = [int(n) for n in re.findall(rf'{name}_bucket{{le="[\d.]+"}} (\d+)', text)]
            self.assertEqual(buckets, sorted(buckets))
            self.assertEqual(buckets[-1], count)
            self.assertRegex(text, rf'"\+Inf"}} {count}\n{name}_sum [\d.]+\n{name}_count {count}\n')

    def test_streams_in_the_queue_get_keep_alives(self):
        server = self.serve("--parallel", 1)
        self.enterContext(server.begin(messages=user("Hi"), **ENDLESS))
        server.wait_for(running=1)
        streams = {
            b": keep-alive\n": server.begin(stream=True, **SHORT),
            b"event: ping\n": server.begin(MESSAGES, stream=True, **SHORT),
            b'"response.in_progress","sequence_number":2': server.begin(
                RESPONSES, stream=True, input="Hi"
            ),
        }
        for sign, client in streams.items():
            with self.enterContext(client).makefile("rb") as lines:
                self.assertTrue(any(sign in line for line in lines), sign)
        self.assertEqual(server.metrics()["requests_waiting"], 3)

    def test_the_api_key(self):
        server = self.serve("--api-key", "secret")
        for given in ("", "Bearer", "Bearer secre", "Bearer secrets", "secret"):
            self.assert_error(server.fetch(CHAT, SHORT, {"Authorization": given}), 401)
        self.assert_error(server.fetch(CHAT, SHORT, {"X-Api-Key": "secrets"}), 401)
        self.assert_error(server.fetch("/metrics"), 401)
        self.assertEqual(server.fetch(CHAT, SHORT, {"X-Api-Key": "secret"}).status, 200)
        self.assertEqual(server.fetch(CHAT, SHORT, {"Authorization": "Bearer secret"}).status, 200)
        self.assertEqual(server.fetch("/health").status, 200)

    def test_bad_requests_get_errors_and_the_server_goes_on(self):
        server = self.serve()
        self.assert_error(server.fetch("/v2/%0a%ff", "{}"), 404)
        self.assert_error(server.fetch(CHAT), 405)
        wide = {str(key): 0 for key in range(5000)}
        for body, complaint in [
            ("", "not valid JSON"),
            (b'{"a": "\xff"}', "not valid JSON"),
            ("[]", "JSON object"),
            ('{"n": 1e999}', "too large"),
            ("[" * 1_000_000, "nesting"),
            (wide, "members"),
            (SHORT | {"stream": "yes"}, "stream: expected true or false"),
            (SHORT | {"logit_bias": {"-1": 1}}, "logit_bias"),
            (SHORT | {"functions": [{}]}, "not supported"),
        ]:
            self.assert_error(server.fetch(CHAT, body), 400, complaint)
        for route in (CHAT, RESPONSES, "/v1/completions", "/tokenize", "/detokenize"):
            self.assert_error(server.fetch(route, json.dumps(SHORT).ljust(17 << 20)), 413, "16 MiB")
        large = b" " * (65 << 20)
        self.assert_error(server.fetch(CHAT, large), 413, "64 MiB")
        self.assert_error(server.fetch(CHAT, iter([large])), 413, "64 MiB")
        self.assert_error(
            server.fetch(CHAT, gzip.compress(large), {"Content-Encoding": "gzip"}), 413
        )
        self.assertIn(
            " 413 ", read_all(server.connect(b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 20000))
        )
        self.assertIn(" 400 ", read_all(server.connect(b"hello\r\n\r\n")))

        form = {"Content-Type": "application/x-www-form-urlencoded"}  # as from curl -d
        self.assertEqual(server.fetch(CHAT, json.dumps(SHORT) + " " * 9000, form).status, 200)
        pipelined = b"GET /health HTTP/1.1\r\n\r\nGET /health HTTP/1.1\r\nConnection: close\r\n\r\n"
        self.assertEqual(read_all(server.connect(pipelined)).count("200 OK"), 2)

    @unittest.skipUnless(sys.platform == "linux", "it reads /proc")
    def test_a_word_that_cannot_fit_is_refused_in_little_memory(self):
        server = self.serve("-c", 1024)

        def peak_mib():
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024

        before, word = peak_mib(), "ab" * (15 << 19)
        for path, body in [
            (CHAT, {"messages": user(word)}),
            (MESSAGES, {"messages": user(word), "max_tokens": 1, "stream": True}),
            ("/v1/completions", {"prompt": word}),
        ]:
            self.assertIn("prompt is too long", server.fetch(path, body).text)
            self.assertLess(peak_mib() - before, 100, path)

    def test_one_header_may_take_nearly_all_of_the_limit(self):
        server = self.serve()
        self.assertEqual(server.fetch("/health", headers={"Cookie": "a" * (63 << 10)}).status, 200)
        too_long = {"Cookie": "a" * (64 << 10)}
        self.assert_error(server.fetch("/health", headers=too_long), 413, "64 KiB")

    def test_bodies_may_be_chunked_compressed_or_announced(self):
        server = self.serve()
        body = b'{"content": "Hi"}'
        plain = server.fetch("/tokenize", body).text
        self.assertEqual(server.fetch("/tokenize", iter([body[:5], body[5:]])).text, plain)
        for name, compress in (("gzip", gzip.compress), ("deflate", zlib.compress)):
            coding = {"Content-Encoding": name}
            self.assertEqual(server.fetch("/tokenize", compress(body), coding).text, plain)
            self.assert_error(server.fetch("/tokenize", compress(body)[:-5], coding), 400, name)
        self.assert_error(server.fetch("/tokenize", body, {"Content-Encoding": "zstd"}), 415)

        head = b"POST /tokenize HTTP/1.1\r\n"
        client = server.connect(
            head + b"Expect: 100-continue\r\nContent-Length: 17\r\nConnection: close\r\n\r\n"
        )
        self.assertIn(b" 100 ", client.recv(100))
        client.sendall(body)
        self.assertIn(plain, read_all(client))
        unframed = head + b"Transfer-Encoding: gzip\r\n\r\nGET /health HTTP/1.1\r\n\r\n"
        self.assertEqual(re.findall(r"HTTP/1.1 (\d+)", read_all(server.connect(unframed))), ["400"])

    def test_more_choices_than_can_ever_run_are_a_bad_request(self):
        server = self.serve("--parallel", 2, "--queue", 1)
        self.assert_error(server.fetch(CHAT, SHORT | {"n": 4}), 400, "from 1 to 3")
        prompts = {"prompt": ["a", "b"], "n": 2}
        self.assert_error(server.fetch("/v1/completions", prompts), 400, "at most 3")
        self.assertEqual(server.fetch(CHAT, SHORT | {"n": 3}).status, 200)

    def test_slow_clients_time_out_and_too_many_are_turned_away(self):
        server = self.serve()
        silent = server.connect(b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
        dripping = self.enterContext(server.connect(b"GET /health HTTP/1.1\r\nA: "))
        with contextlib.ExitStack() as crowd:
            for _ in range(766):
                crowd.enter_context(server.connect())
            self.assertIn(" 503 ", read_all(server.connect()))
        for _ in range(9):
            dripping.sendall(b"a")
            time.sleep(1)
        self.assertIn(" 408 ", read_all(dripping))
        self.assertIn(" 408 ", read_all(silent))
        self.assertEqual(server.fetch("/health").status, 200)

    def test_a_full_queue_answers_429_and_clients_that_leave_stop_their_work(self):
        server = self.serve("--parallel", 2, "--queue", 1)
        decoding = server.begin(messages=user("Hi"), stream=True, **ENDLESS)
        reading = server.begin(messages=user("7" * 100_000))
        server.wait_for(running=2)
        queued = server.begin(messages=user("Hi"), **ENDLESS)
        server.wait_for(running=2, waiting=1)
        response = server.fetch(CHAT, SHORT | {"stream": True})
        self.assert_error(response, 429)
        self.assertEqual(response.headers["Retry-After"], "1")

        for client, running in ((queued, 2), (reading, 1), (decoding, 0)):
            client.close()
            server.wait_for(running)
        metrics = server.metrics()
        self.assertLess(metrics["tokens_computed_total"], 100_000)
        self.assertEqual(metrics["cache_used_bytes"], metrics["cache_reusable_bytes"])

    def test_sigterm_finishes_what_is_under_way(self):
        server = self.serve()
        idle = self.enterContext(server.connect())
        client = server.begin(messages=user("Hi"), stream=True, max_tokens=1500, ignore_eos=True)
        wait_until(lambda: server.metrics()["tokens_generated_total"] > 0)
        server.process.send_signal(signal.SIGTERM)
        self.assertIn("finishing", server.process.stderr.readline())
        self.assertRaises(ConnectionRefusedError, server.connect)
        self.assertRegex(read_all(client), r'(?s)"finish_reason":"length".*data: \[DONE\]')
        self.assertEqual(read_all(idle), "")
        self.assertEqual(server.process.wait(TIMEOUT), 0)

    def test_a_second_signal_drops_it(self):
        server = self.serve()
        self.enterContext(server.begin(messages=user("Hi"), **ENDLESS))
        server.wait_for(running=1)
        server.process.send_signal(signal.SIGINT)
        server.process.stderr.readline()
        server.process.send_signal(signal.SIGINT)
        self.assertEqual(server.process.wait(TIMEOUT), 0)

    def test_bad_settings_are_told_at_the_start(self):
        serve = ("serve", "-m", twin(), "--device", "cpu", "--port")
        self.assertIn("already in use", self.refused(*serve, self.serve().port))
        self.assertIn("shorten the context", self.refused(*serve, 0, "--cache", "1M"))
        self.assertIn("empty", self.refused(*serve, 0, "--api-key", ""))

    def test_the_load_client_counts_every_token(self):
        script = Path(__file__).parents[3] / "examples/carat/server/load.py"
        flags = f"--port {self.serve().port} --streams 4 --tokens 5 --rounds 1".split()
        self.assertIn(b"20 tokens", subprocess.check_output([sys.executable, script, *flags]))
