"""Audio in `carat serve`: in messages, and as transcriptions."""

import base64
import json
import re
from array import array
from concurrent.futures import ThreadPoolExecutor

import openai
from server import CHAT, RESPONSES, Server, user
from support import ProgramTest, mmproj, twin
from test_audio import M4A, RATE, TONE, flac, noise, wav
from test_images import FIRST, chat
from test_serve_images import ask, image, text

TRANSCRIPTIONS = "/v1/audio/transcriptions"
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
SHORT = wav(noise(1))
CUT = "[...]"


def clip(data):
    encoded = data if isinstance(data, str) else base64.b64encode(data).decode()
    return {"type": "input_audio", "input_audio": {"data": encoded, "format": "wav"}}


def form(*parts):
    """Each part is the rest of its Content-Disposition, and its content."""
    start = b"--b\r\nContent-Disposition: form-data; "
    return b"".join(start + b"%s\r\n\r\n%s\r\n" % part for part in parts) + b"--b--\r\n"


def upload(data):
    return b'name="file"; filename="a.wav"', data


def speech(*lengths):
    """Noise in pieces of these lengths in seconds, with a pause wherever two meet."""
    pause = array("h", bytes(2 * RATE * 80 // 1000))
    return [pause + noise(length - 0.16, seed) + pause for seed, length in enumerate(lengths)]


def joined(pieces):
    return wav(sum(pieces, array("h")))


def silence(minutes):
    return wav(array("h", bytes(2 * 4000 * 60 * minutes)), rate=4000)


def hearing(*flags, shape="tiny-e"):
    return Server(twin(shape), "--mmproj", mmproj(shape), "--image-tokens", 70, *flags)


class AudioServerTest(ProgramTest):
    def error_of(self, response, status=400):
        self.assertEqual(response.status, status, response.text)
        return json.loads(response.text)["error"]


class MessageTest(AudioServerTest):
    def setUp(self):
        super().setUp()
        self.server = self.enterContext(hearing())

    def answer(self, *parts):
        return ask(self.server, user(list(parts))).choices[0].message.content

    def test_the_server_and_chat_agree(self):
        expected = self.carat(*chat("--image", FIRST, "--audio", TONE, "-p", "Which?"))[0]
        answer = self.answer(image(FIRST), text("Which?"), clip(TONE.read_bytes()))
        self.assertEqual(answer.strip(), expected.strip())

    def test_responses_and_a_data_url_give_the_same_answer(self):
        expected = self.answer(text("Which?"), clip(SHORT))
        url = "data:audio/wav;base64," + base64.b64encode(SHORT).decode()
        for part in (clip(url), {"type": "input_audio", "audio_url": url}):
            parts = [{"type": "input_text", "text": "Which?"}, part]
            response = self.server.post(
                RESPONSES, input=user(parts), temperature=0, max_output_tokens=12
            )
            self.assertEqual(response["output"][0]["content"][0]["text"], expected)
        for fields, name in [
            ({"file_id": "1"}, "file_id"),
            ({"audio_url": url, "format": {"type": "audio/pcm"}}, "format.type"),
        ]:
            body = {"input": user([{"type": "input_audio", **fields}])}
            error = self.error_of(self.server.fetch(RESPONSES, body))
            self.assertEqual(error["param"], f"input[0].content[0].{name}")

    def test_clips_keep_their_place_in_the_text(self):
        parts = [text("a"), text("é")]
        answers = {self.answer(*parts[:at], clip(SHORT), *parts[at:]) for at in range(3)}
        self.assertEqual(len(answers), 3)

    def test_the_cache_goes_by_the_samples(self):
        samples, other = noise(3), noise(3)
        other[-1] ^= 1
        cached = [
            ask(self.server, user([clip(file)])).usage.prompt_tokens_details.cached_tokens
            for file in (wav(samples), wav(other), flac(samples))
        ]
        self.assertEqual(cached, [0, 0, 64])

    def test_errors_name_the_part_and_the_cause(self):
        for parts, field, complaint in [
            ([clip(b"")], "input_audio.data", "an empty file"),
            ([clip(SHORT[:999])], "input_audio.data", "cut short"),
            ([clip(M4A)], "input_audio.data", "found M4A; convert it with `ffmpeg"),
            ([clip("ab!c")], "input_audio.data", "expected base64"),
            ([clip(TONE.as_uri())], "input_audio.data", "opens no file"),
            ([{"type": "input_audio"}], "input_audio.data", "a string"),
            ([image(FIRST)] + [clip(SHORT)] * 64, "input_audio", "at most 64 images and clips"),
            ([clip(silence(31))] * 2, "input_audio.data", "60 minutes in all"),
        ]:
            error = self.error_of(self.server.fetch(CHAT, {"messages": user(parts)}))
            self.assertEqual(error["param"], f"messages[0].content[{len(parts) - 1}].{field}")
            self.assertIn(complaint, error["message"])

    def test_a_server_that_cannot_hear_says_why(self):
        for server, complaint in [
            (self.enterContext(Server(twin())), "need --mmproj"),
            (self.enterContext(hearing(shape="tiny-moe")), "no audio encoder"),
        ]:
            for response in (
                server.fetch(CHAT, {"messages": user([clip(SHORT)]), "stream": True}),
                server.fetch(TRANSCRIPTIONS, form(upload(SHORT)), FORM),
            ):
                self.assertIn(complaint, self.error_of(response)["message"])


class TranscriptionTest(AudioServerTest):
    def serve(self, *flags):
        """Its context holds one piece, and its model is the faster at hearing."""
        self.server = self.enterContext(hearing("-n", 8, "-c", 1024, *flags, shape="tiny-dense"))
        self.client = self.enterContext(self.server.client())

    def transcribe(self, data=SHORT, **fields):
        return self.client.audio.transcriptions.create(model="any", file=("é.wav", data), **fields)

    def test_a_long_recording_is_its_pieces_in_order(self):
        self.serve("--parallel", 1, "--queue", 0)  # so that each piece has to wait for its place
        pieces = speech(26, 27, 6)
        alone = [self.transcribe(wav(piece)) for piece in pieces]
        self.assertEqual(len({result.text for result in alone}), 3)
        whole = self.transcribe(joined(pieces))
        self.assertEqual(whole.text, " ".join(result.text for result in alone))
        self.assertEqual(whole.usage.input_tokens, sum(one.usage.input_tokens for one in alone))

    def test_every_format_has_the_same_words(self):
        self.serve("--parallel", 1)
        data = joined(speech(26, 6.5))
        self.transcribe(data)  # so that all the others find the same in the cache
        verbose = self.transcribe(
            data, response_format="verbose_json", timestamp_granularities=["segment"]
        )
        self.assertEqual((verbose.duration, verbose.usage.seconds), (32.5, 33))
        self.assertEqual([(s.start, s.end) for s in verbose.segments], [(0, 26), (26, 32.5)])
        first, second = (segment.text for segment in verbose.segments)
        self.assertEqual(verbose.text, f"{first} {second}")
        self.assertEqual(self.transcribe(data, response_format="text"), verbose.text + "\n")
        self.assertEqual(
            self.transcribe(data, response_format="srt"),
            f"1\n00:00:00,000 --> 00:00:26,000\n{first}\n\n"
            f"2\n00:00:26,000 --> 00:00:32,500\n{second}\n\n",
        )
        *deltas, done = self.transcribe(data, stream=True)
        self.assertEqual({event.type for event in deltas}, {"transcript.text.delta"})
        self.assertEqual("".join(event.delta for event in deltas), verbose.text)
        self.assertEqual((done.type, done.text), ("transcript.text.done", verbose.text))

    def test_what_the_model_writes_stays_text_and_a_cut_is_marked(self):
        def only(piece):
            [token] = self.server.post("/tokenize", content=piece)["tokens"]
            return {"extra_body": {"logit_bias": {token: 100}}}

        self.serve()
        result = self.transcribe(**only("<"))
        self.assertEqual((result.text, result.truncated), (f"<<<<<<<< {CUT}", True))
        self.assertEqual(
            self.transcribe(response_format="vtt", **only("<")),
            f"WEBVTT\n\n1\n00:00:00.000 --> 00:00:01.000\n{'&lt;' * 8} {CUT}\n\n",
        )
        self.assertEqual(self.transcribe(**only("\n")).text, CUT)
        silent = self.transcribe(
            response_format="verbose_json", extra_body={"logit_bias": {1: 100}}
        )
        self.assertEqual((silent.text, silent.segments), ("", []))
        self.assertFalse(hasattr(silent, "truncated"))

    def test_the_fields_reach_the_model(self):
        self.serve("--think")
        self.assertEqual(self.transcribe().text, self.transcribe(language="").text)
        choices = [{}, {"language": "de"}, {"prompt": "1.50"}, {"prompt": "1.5"}]
        choices += [{"languages": ["de", "fr"]}, {"keywords": ["1984", "Ann"]}]
        prompt_sizes = {self.transcribe(**fields).usage.input_tokens for fields in choices}
        self.assertEqual(len(prompt_sizes), 6)
        warm = [self.transcribe(temperature=1.5, extra_body={"seed": n}).text for n in (1, 1, 2)]
        self.assertEqual(warm[0], warm[1])
        self.assertNotEqual(warm[0], warm[2])

    def test_forms_are_read_as_any_client_writes_them(self):
        self.serve()
        expected = self.transcribe().text
        body = b"preamble\r\n--a=b\r\ncontent-type: audio/wav\r\nCONTENT-DISPOSITION: form-data; "
        body += b'filename="x;name=\\"y\\".wav"; NAME=file\r\n\r\n' + SHORT + b"\r\n--a=b--"
        header = {"Content-Type": 'Multipart/Form-Data; charset=utf-8; boundary="a=b"'}
        response = self.server.fetch(TRANSCRIPTIONS, body, header)
        self.assertEqual(json.loads(response.text)["text"], expected)
        body = form(upload(SHORT), (b"name=stream", b"False"), (b"name=response_format", b"text"))
        response = self.server.fetch(TRANSCRIPTIONS, body, FORM)
        self.assertEqual(response.text, expected + "\n")
        self.assertEqual(response.getheader("Content-Type"), "text/plain; charset=utf-8")

    def test_what_cannot_be_done_is_refused_by_name(self):
        self.serve()
        for fields, complaint in [
            ({"response_format": "diarized_json"}, "response_format: .*'srt'"),
            ({"response_format": "srt", "stream": True}, "response_format: .*in a stream"),
            ({"timestamp_granularities": ["segment", "word"]}, r"granularities\[1\]: .*of words"),
            ({"include": ["logprobs"]}, "include: "),
            ({"known_speaker_names": ["Ann"]}, "known_speaker_names: "),
            ({"temperature": "warm"}, "temperature: expected a number"),
            ({"data": b""}, "file: .*an empty file"),
            ({"data": M4A}, "file: .*found M4A; convert it with `ffmpeg"),
            ({"data": silence(61)}, "file: .*over the limit of 60 minutes"),
            ({"prompt": "7" * 1024}, "maximum context length"),
        ]:
            with self.subTest(complaint), self.assertRaisesRegex(openai.BadRequestError, complaint):
                self.transcribe(**fields)

    def test_a_bad_form_is_refused(self):
        self.serve()
        good = form(upload(SHORT))
        for body, headers, status, complaint in [
            ({"file": "a.wav"}, {}, 415, "expected multipart/form-data"),
            (good, {"Content-Type": "multipart/form-data"}, 400, "expected a boundary"),
            (good[:-20], FORM, 400, "cut short"),
            (b"", FORM, 400, "cut short"),
            (b"--b\r\nA: b\r\n--b--", FORM, 400, "headers do not end"),
            (form((b"size=1", b"a")), FORM, 400, "has no name"),
            (form((b"name=file", b"a.wav")), FORM, 400, "file=@"),
            (form(upload(SHORT), upload(SHORT)), FORM, 400, "only one"),
            (form(*[(b"name=a", b"b")] * 257), FORM, 400, "more than 256 parts"),
            (form((b"name=prompt", bytes(17 << 20))), FORM, 413, "16 MiB"),
        ]:
            response = self.server.fetch(TRANSCRIPTIONS, body, headers)
            self.assertIn(complaint, self.error_of(response, status)["message"])

    def test_transcriptions_that_have_begun_share_a_small_queue(self):
        self.serve("--parallel", 1, "--queue", 1)
        data = joined(speech(26, 27, 6))

        def count_pieces(_):
            while True:
                try:
                    return len(re.findall("-->", self.transcribe(data, response_format="vtt")))
                except openai.RateLimitError:
                    continue

        with ThreadPoolExecutor(2) as pool:
            self.assertEqual(list(pool.map(count_pieces, range(2))), [3, 3])

    def test_only_a_few_pieces_are_queued_and_hanging_up_ends_them(self):
        self.serve("--parallel", 1)
        body = form(upload(silence(20)))
        head = f"POST {TRANSCRIPTIONS} HTTP/1.1\r\nContent-Type: {FORM['Content-Type']}\r\n"
        with self.server.connect(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body):
            self.server.wait_for(running=1, waiting=7)
        self.server.wait_for(running=0)
        self.assertLess(self.server.metrics()["tokens_generated_total"], 8 * 20)
