"""`carat pull`, -hf and the default model, against a mock of the hub."""

import fcntl
import hashlib
import importlib.util
import json
import random
import re
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
import unittest
from dataclasses import replace
from pathlib import Path

from mock_hub import Answer, MockHub, Server, sha256
from support import TIMEOUT, ProgramTest, gguf_with_strings, mmproj, synthesised, twin

HAS_GGUF = importlib.util.find_spec("gguf") is not None
if HAS_GGUF:
    import gguf

DATA = random.Random(0).randbytes(300_000)
NAME = "model-Q4_0.gguf"
REPOSITORY = "owner/name"
FOLDER = "models--owner--name"


def drop_after(count):
    return lambda answer: replace(answer, sent=count)


def unchanged(answer):
    return answer


def refuse(status, headers=None):
    return lambda _: Answer(status, headers or {})


def flip_a_byte(answer):
    return replace(answer, body=bytes([answer.body[0] ^ 1]) + answer.body[1:])


class HubTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.hub = MockHub()
        self.addCleanup(self.hub.close)
        self.hub.files = {NAME: DATA, "README.md": b"About."}
        del self.environment["HF_HUB_OFFLINE"]
        self.environment["HF_ENDPOINT"] = self.hub.site.url + "/"
        self.cache = self.folder / ".cache/huggingface/hub"
        self.blob = self.cache / FOLDER / "blobs" / sha256(DATA)
        self.partial = self.blob.with_suffix(".incomplete")

    def pull(self, reference=REPOSITORY):
        return Path(self.carat("pull", reference)[0].removesuffix("\n"))

    def stored(self):
        """Every file and link that the program has left, but for locks."""
        paths = (path for path in self.folder.rglob("*") if not path.is_dir())
        return sorted(path for path in paths if path.suffix != ".lock")

    def serve(self, respond):
        server = Server(respond)
        self.addCleanup(server.close)
        return server


class CacheTest(HubTest):
    def test_layout_is_that_of_huggingface_hub(self):
        path = self.pull()
        reference = self.cache / FOLDER / "refs/main"
        self.assertEqual(path, self.cache / FOLDER / "snapshots" / self.hub.commit / NAME)
        self.assertEqual(path.readlink(), Path("../../blobs", sha256(DATA)))
        self.assertEqual(path.read_bytes(), DATA)
        self.assertEqual(reference.read_text(), self.hub.commit)
        self.assertEqual(self.stored(), [self.blob, reference, path])

    def test_variables_choose_the_cache_in_order_of_rank(self):
        for variable, value, cache in [
            ("XDG_CACHE_HOME", str(self.folder / "a"), "a/huggingface/hub"),
            ("HF_HOME", "~/b", "b/hub"),
            ("HF_HUB_CACHE", "c", "c"),
        ]:
            self.environment[variable] = value
            self.assertEqual(self.pull().parents[3], self.folder / cache)

    def test_a_new_commit_reuses_an_unchanged_file(self):
        first = self.pull()
        self.hub.files["README.md"] = b"Revised."
        second = self.pull()
        self.assertNotEqual(first, second)
        self.assertEqual(second.resolve(), self.blob)
        self.assertEqual(len(self.hub.ranges()), 1)

    def test_a_cached_model_needs_no_network(self):
        self.hub.files[NAME] = twin().read_bytes()
        first = self.carat("tokenize", "-hf", REPOSITORY, "-p", "hello")[0]
        self.hub.site.requests.clear()
        self.assertEqual(self.carat("tokenize", "-hf", REPOSITORY, "-p", "hello"), (first, ""))
        self.assertEqual(self.hub.site.requests, [])

    def test_offline_takes_the_latest_snapshot_that_has_the_file(self):
        self.pull()
        self.hub.files[NAME] = b"newer"
        newer = self.pull()
        self.environment["HF_HUB_OFFLINE"] = "Yes"
        self.hub.site.requests.clear()
        self.assertEqual(self.pull(), newer)
        newer.resolve().unlink()
        self.assertEqual(self.pull().read_bytes(), DATA)
        self.assertIn("HF_HUB_OFFLINE", self.refused("pull", "owner/other"))
        self.assertEqual(self.hub.site.requests, [])

    def test_a_deleted_blob_is_fetched_again(self):
        self.pull()
        self.blob.unlink()
        self.assertEqual(self.pull().read_bytes(), DATA)

    def test_a_blob_that_was_cut_short_is_resumed(self):
        self.hub.files[NAME] = model = twin().read_bytes()
        blob = self.pull().resolve()
        for command in (["pull", REPOSITORY], ["tokenize", "-hf", REPOSITORY, "-p", "hello"]):
            blob.write_bytes(model[:500_000])
            self.assertIn("cut short; repairing it", self.carat(*command)[1])
            self.assertTrue(blob.read_bytes() == model)
            self.assertEqual(self.hub.ranges()[-1], "bytes=500000-")

    def test_a_blob_that_was_overwritten_is_fetched_again(self):
        self.pull()
        self.blob.write_bytes(DATA[::-1])
        self.assertEqual(self.pull().read_bytes(), DATA)

    @unittest.skipUnless(sys.platform == "linux" and shutil.which("cc"), "needs LD_PRELOAD and cc")
    def test_a_file_system_without_flock_still_locks(self):
        source = "#include <errno.h>\nint flock(int file, int how) { errno = ENOSYS; return -1; }"
        library = self.folder / "no-flock.so"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        self.environment["LD_PRELOAD"] = str(library)
        lock = self.cache / ".locks" / FOLDER / f"{sha256(DATA)}.lock"
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as holder:
            self.write(lock, f"{holder.pid}\n{socket.gethostname()}\n".encode())
            process = self.start("pull", REPOSITORY)
            self.assertIn(f"delete {lock}".encode(), process.stderr.readline())
        # The holder has ended and left its lock behind.
        self.assertEqual(Path(self.finish(process)[0].strip()).read_bytes(), DATA)
        self.assertFalse(lock.exists())

    def test_too_little_space_is_found_before_downloading(self):
        self.hub.overrides["X-Linked-Size"] = 2**60
        self.assertRegex(self.refused("pull", REPOSITORY), "TiB are needed but .* free")
        self.assertEqual(self.hub.ranges(), [])

    def test_waits_for_the_lock_and_takes_the_other_programs_file(self):
        lock = self.write(self.cache / ".locks" / FOLDER / f"{sha256(DATA)}.lock", b"")
        with lock.open() as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            process = self.start("pull", REPOSITORY)
            self.assertIn(b"waiting", process.stderr.readline())
            self.write(self.blob, DATA)
        self.assertEqual(Path(self.finish(process)[0].strip()).read_bytes(), DATA)
        self.assertEqual(self.hub.ranges(), [])

    def test_two_at_once_download_once(self):
        started, go_on = threading.Event(), threading.Event()

        def hold(answer):
            started.set()
            go_on.wait(TIMEOUT)
            return answer

        self.hub.faults = [hold]
        first = self.start("pull", REPOSITORY)
        self.assertTrue(started.wait(TIMEOUT))
        second = self.start("pull", REPOSITORY)
        self.assertIn(b"waiting", second.stderr.readline())
        self.assertFalse(self.blob.exists())
        go_on.set()
        self.assertEqual(self.finish(first)[0], self.finish(second)[0])
        self.assertEqual(self.blob.read_bytes(), DATA)
        self.assertEqual(self.hub.ranges(), [None])


class TransferTest(HubTest):
    def test_resumes_after_drops(self):
        self.hub.faults = [drop_after(1000)] * 7
        self.assertEqual(self.pull().read_bytes(), DATA)
        self.assertEqual(self.hub.ranges(), [None] + [f"bytes={n}000-" for n in range(1, 8)])

    def test_resumes_in_the_next_run(self):
        self.hub.faults = [drop_after(1000), lambda _: Answer(403, {}, b"Expired.")]
        self.assertIn("403", self.refused("pull", REPOSITORY))
        self.assertEqual(self.stored(), [self.partial])
        self.assertEqual(self.pull().read_bytes(), DATA)
        self.assertEqual(self.hub.ranges()[-1], "bytes=1000-")

    def test_retries_a_busy_server_and_a_stalled_one(self):
        self.environment["HF_HUB_DOWNLOAD_TIMEOUT"] = "1"
        never = threading.Event()
        self.addCleanup(never.set)
        self.hub.faults = [lambda _: Answer(503, {}, b"Busy."), lambda _: never.wait(TIMEOUT)]
        self.assertEqual(self.pull().read_bytes(), DATA)
        self.assertEqual(len(self.hub.ranges()), 3)

    def test_retries_the_listing_and_the_description(self):
        self.hub.site_faults = [refuse(503), unchanged, refuse(429)]
        err = self.carat("pull", REPOSITORY)[1]
        self.assertRegex(err, "503; trying again in 1 s\n.*429; trying again in 1 s\n")
        self.assertEqual(self.blob.read_bytes(), DATA)

    def test_waits_as_long_as_the_hub_asks(self):
        for headers, seconds in [({"Retry-After": 55}, 56), ({"RateLimit": '"api";r=0;t=9'}, 10)]:
            self.hub.site_faults = [refuse(429, headers)]
            process = self.start("pull", REPOSITORY)
            self.assertIn(f"trying again in {seconds} s".encode(), process.stderr.readline())
            process.kill()
        self.hub.site_faults = [refuse(429, {"Retry-After": 1})]
        start = time.monotonic()
        self.assertEqual(self.pull().read_bytes(), DATA)
        self.assertGreater(time.monotonic() - start, 2)
        self.hub.site_faults = [refuse(429, {"Retry-After": 86400})]
        self.assertIn("a pause of 86400 s; try again later", self.refused("pull", REPOSITORY))

    def test_the_length_of_a_redirect_is_not_the_files(self):
        def without_size(answer):
            del answer.headers["X-Linked-Size"]
            return replace(answer, status=307, body=b"Temporary redirect")

        self.hub.site_faults = [unchanged, without_size]
        self.assertEqual(self.pull().read_bytes(), DATA)

    def test_gives_up_when_it_gets_no_further(self):
        self.hub.faults = [lambda _: Answer(200, {}, DATA, sent=1000)] * 20
        err = self.refused("pull", REPOSITORY)
        self.assertIn("1000 B so far are kept", err)
        self.assertEqual(re.findall(r"trying again in (\d+) s", err), ["1", "2", "4", "8", "8"])
        self.assertEqual(self.stored(), [self.partial])

    def test_restarts_if_the_range_is_ignored(self):
        self.hub.faults = [drop_after(1000), lambda _: Answer(200, {}, DATA)]
        self.assertEqual(self.pull().read_bytes(), DATA)
        self.assertEqual(self.hub.ranges(), [None, "bytes=1000-"])

    def test_a_flipped_byte_is_fetched_again(self):
        self.hub.faults = [flip_a_byte]
        self.assertEqual(self.pull().read_bytes(), DATA)
        self.assertEqual(self.hub.ranges(), [None, None])

    def test_a_file_that_stays_wrong_never_gets_its_name(self):
        for fault, message in [
            (flip_a_byte, f"expected the hash {sha256(DATA)}"),
            (lambda answer: replace(answer, body=DATA + b"more"), "longer than"),
        ]:
            self.hub.faults = [fault] * 2
            self.assertIn(message, self.refused("pull", REPOSITORY))
            self.assertEqual(self.stored(), [])

    def test_a_bad_partial_file_is_replaced(self):
        for leftover in (b"wrong", DATA + b"too long"):
            self.write(self.partial, leftover)
            self.assertEqual(self.pull().read_bytes(), DATA)
            self.blob.unlink()

    def test_a_file_that_changes_midway_is_not_spliced(self):
        changed = DATA[::-1]

        def change(answer):
            self.hub.files[NAME] = changed
            return replace(answer, sent=1000)

        self.hub.faults = [change]
        self.assertEqual(self.pull().read_bytes(), changed)
        self.assertEqual(list(self.blob.parent.iterdir()), [self.blob.with_name(sha256(changed))])

    def test_a_small_file_is_checked_by_its_git_hash(self):
        git_hash = hashlib.sha1(b"blob 6\0About.").hexdigest()
        self.hub.overrides["X-Linked-ETag"] = f'W/"{git_hash}"'
        self.hub.faults = [flip_a_byte]
        path = self.pull(f"{REPOSITORY}:README.md")
        self.assertEqual((path.resolve().name, path.read_bytes()), (git_hash, b"About."))


class TrustTest(HubTest):
    def tokens_seen(self, server):
        return {request.headers.get("Authorization") for request in server.requests}

    def test_the_token_goes_to_the_hub_alone(self):
        self.environment["HF_TOKEN"] = " made-up\r\nX-Extra: 1"
        self.pull()
        self.assertEqual(self.tokens_seen(self.hub.site), {"Bearer made-up"})
        self.assertEqual(self.tokens_seen(self.hub.storage), {None})
        self.assertNotIn("X-Extra", self.hub.site.requests[0].headers)

    def test_a_saved_token_is_used_unless_that_is_turned_off(self):
        self.write(self.cache.parent / "token", b"saved\n")
        self.pull()
        self.assertEqual(self.tokens_seen(self.hub.site), {"Bearer saved"})
        self.hub.site.requests.clear()
        self.environment["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
        self.pull()
        self.assertEqual(self.tokens_seen(self.hub.site), {None})

    def test_a_mirror_may_redirect_but_keeps_the_token(self):
        mirror = self.serve(lambda asked: Answer(308, {"Location": self.hub.site.url + asked.path}))
        self.environment |= {"HF_ENDPOINT": mirror.url, "HF_TOKEN": "made-up"}
        self.assertEqual(self.pull().read_bytes(), DATA)
        self.assertEqual(self.tokens_seen(mirror), {"Bearer made-up"})
        self.assertEqual(self.tokens_seen(self.hub.site), {None})

    def test_a_proxy_carries_every_request(self):
        def relay(request):
            for_storage = request.path.startswith(self.hub.storage.url + "/")
            return (self.hub.deliver if for_storage else self.hub.describe)(request)

        self.environment["http_proxy"] = self.serve(relay).url
        self.assertEqual(self.pull().read_bytes(), DATA)
        self.assertEqual(self.hub.site.requests + self.hub.storage.requests, [])

    def test_redirects_to_files_or_in_circles_are_refused(self):
        local = self.write("local", DATA)
        for target, message in [(local.as_uri(), "http or https"), (NAME, "redirects")]:
            self.hub.overrides["Location"] = target
            self.assertIn(message, self.refused("pull", REPOSITORY))
            self.assertFalse(self.blob.exists())

    def test_remote_names_stay_in_the_cache(self):
        for name in ["../../../../x.gguf", f"{self.folder}/x.gguf", "a/../../x.gguf", "\x1b.gguf"]:
            self.hub.files = {name: DATA}
            for reference in (REPOSITORY, f"{REPOSITORY}:{name}"):
                self.assertIn("no GGUF model", self.refused("pull", reference))
        self.assertEqual(self.stored(), [])

    def test_remote_hashes_stay_in_the_cache(self):
        self.hub.overrides["X-Linked-ETag"] = "../../" + "a" * 58
        self.assertIn("expected a hash", self.refused("pull", REPOSITORY))
        listing = {"sha": "../../" + "a" * 34, "siblings": [{"rfilename": NAME}]}
        self.hub.listing = Answer(200, {}, json.dumps(listing).encode())
        self.assertIn("expected a commit hash", self.refused("pull", REPOSITORY))
        self.assertEqual(self.stored(), [])

    def test_an_answer_that_is_no_listing_is_explained(self):
        for answer, message in [
            (Answer(200, {}, b"<html>Sign in to the Wi-Fi</html>"), "need a login"),
            (Answer(200, {}, b'{"sha": 1}'), "not the hub's list"),
            (Answer(200, {}, b"[" * 100_000 + b"]" * 100_000), "not the hub's list"),
            (Answer(200, {}, b" " * (17 << 20)), "over 16 MiB"),
            (Answer(401, {"X-Error-Message": "Gated\x1b[2J"}), r"401 (Gated\x1b[2J); check"),
        ]:
            self.hub.listing = answer
            self.assertIn(message, self.refused("pull", REPOSITORY))


def with_weights_far_in(model):
    """Moves the weights 21 MiB back, out of the part that is fetched to check the header."""
    gap = 21 << 20
    reader = gguf.GGUFReader(model)
    data = bytearray(model.read_bytes())
    for tensor in reader.tensors:
        end = tensor.field.offset + sum(part.nbytes for part in tensor.field.parts)
        struct.pack_into("<Q", data, end - 8, int(tensor.field.parts[-1][0]) + gap)
    return bytes(data[: reader.data_offset] + bytes(gap) + data[reader.data_offset :])


@unittest.skipUnless(HAS_GGUF, "needs the gguf package")
class HeaderTest(HubTest):
    START = f"bytes=0-{(20 << 20) - 1}"

    def test_usable_files_go_on_from_their_headers(self):
        drafter = synthesised("drafter.gguf", "tiny-e", "--assistant")
        files = {NAME: twin(), "mtp-model.gguf": drafter, "mmproj.gguf": mmproj()}
        self.hub.files = {name: with_weights_far_in(path) for name, path in files.items()}
        self.assertNotIn("cannot", self.carat("pull", REPOSITORY, "--mmproj")[1])
        self.assertEqual(self.hub.ranges(), [self.START, f"bytes={20 << 20}-"] * 3)

    def test_an_unusable_file_is_refused_from_its_header(self):
        model = with_weights_far_in(twin())
        name = b"blk.0.attn_q.weight"
        at = model.index(name) + len(name) + 4 + 2 * 8  # its type follows its two sizes
        retyped = model[:at] + struct.pack("<I", gguf.GGMLQuantizationType.IQ1_S) + model[at + 4 :]
        for data, cause in [
            (retyped, "blk.0.attn_q.weight.*IQ1_S"),
            (model.replace(b"gemma4", b"gemma3", 1), "gemma3"),
            (b"<!DOCTYPE html>" + model, "expected a GGUF file"),
        ]:
            self.hub.files = {NAME: data}
            self.hub.storage.requests.clear()
            err = self.refused("pull", REPOSITORY)
            self.assertRegex(err, f": {NAME}: .*{cause}.*only its header was downloaded")
            self.assertEqual((self.hub.ranges(), self.stored()), ([self.START], []))


class ChoiceTest(HubTest):
    def test_an_unusable_cached_file_is_not_picked_again(self):
        other = gguf_with_strings({b"general.architecture": b"llama"})
        self.hub.files = {"m-IQ1_S.gguf": other, NAME: twin().read_bytes()}
        self.assertIn("cannot run this file", self.carat("pull", f"{REPOSITORY}:IQ1_S")[1])
        err = self.carat("tokenize", "-hf", REPOSITORY, "-p", "hello")[1]
        self.assertRegex(err, f"passing over .*m-IQ1_S.gguf.*\n.*downloading {NAME}")

    def test_a_quantisation_picks_one_model(self):
        names = ["m-BF16", "big-m-F16", "m-Q4_K_M", "m-UD-Q4_K_M", "m_q4_0-it", "mmproj-F16"]
        names += ["mtp-Q4_0", "sub folder/é#?-Q8_0"]
        self.hub.files = {f"{name}.gguf": name.encode() for name in names}
        for selector, chosen in [
            ("", "m_q4_0-it"),
            (":f16", "big-m-F16"),
            (":Q4_K_M", "m-Q4_K_M"),
            (":UD-Q4_K_M", "m-UD-Q4_K_M"),
            (":q8_0", "sub folder/é#?-Q8_0"),
            (":mmproj-F16.gguf", "mmproj-F16"),
        ]:
            self.assertEqual(self.pull(REPOSITORY + selector).read_text(), chosen)
        self.assertRegex(self.refused("pull", f"{REPOSITORY}:Q4_K"), "matches Q4_K;.*m-Q4_K_M.gguf")
        del self.hub.files["m_q4_0-it.gguf"]
        self.assertEqual(self.pull().read_text(), "m-Q4_K_M")

    def test_every_shard_is_fetched(self):
        self.hub.files = {f"Q8_0/m-0000{n}-of-00003.gguf": bytes([n]) for n in (3, 1, 2)}
        first = self.pull(f"{REPOSITORY}:Q8_0")
        self.assertEqual(first.name, "m-00001-of-00003.gguf")
        self.assertEqual([p.read_bytes()[0] for p in sorted(first.parent.iterdir())], [1, 2, 3])
        first.with_name("m-00002-of-00003.gguf").unlink()
        self.environment["HF_HUB_OFFLINE"] = "1"
        self.assertIn("not in the cache", self.refused("pull", f"{REPOSITORY}:Q8_0"))

    def test_short_names_are_googles_repositories(self):
        for name, size in {"e2b": "E2B", "E4B": "E4B", "12b": "12B", "26b": "26B-A4B"}.items():
            folder = f"models--google--gemma-4-{size}-it-qat-q4_0-gguf"
            self.assertEqual(self.pull(name).parents[2].name, folder)

    def test_a_malformed_repository_is_bad_usage(self):
        for name in ["name", "a/b/c", "../b", "a/..", "a--b/c", "a/b?c", "/b", ""]:
            self.assertIn("OWNER/NAME", self.refused("pull", name, code=2))
        self.assertEqual(self.hub.site.requests, [])


class FirstRunTest(HubTest):
    QUESTION = ("--temp", "0", "-t", "1", "-n", "40", "-p", "What is 23 + 45?")

    def dead_endpoint(self, listening):
        """A port of our own that refuses connections, or takes them and says nothing."""
        port = self.enterContext(socket.socket())
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        self.environment["HF_ENDPOINT"] = f"http://127.0.0.1:{port.getsockname()[1]}"

    def test_chat_downloads_the_default_model(self):
        self.hub.files[NAME] = twin().read_bytes()
        out, err = self.carat("chat", *self.QUESTION)
        self.assertEqual(out, self.carat("chat", "-m", twin(), *self.QUESTION)[0])
        self.assertRegex(err, rf"downloading {NAME} \([\d.]+ MiB\)")
        self.assertIn("/google/gemma-4-E2B-it-qat-q4_0-gguf/", self.hub.site.requests[0].path)

    def test_without_a_network_chat_goes_on_with_the_demo(self):
        self.environment["HF_HUB_ETAG_TIMEOUT"] = "1"
        for listening in (False, True):
            self.dead_endpoint(listening)
            start = time.monotonic()
            out, err = self.carat("chat", *self.QUESTION)
            self.assertLess(time.monotonic() - start, 9)
            self.assertIn("68", out)
            self.assertRegex(err, "cannot get google/.*\n.*demonstration model.*carat pull")

    def test_a_named_model_never_falls_back(self):
        self.dead_endpoint(listening=False)
        for model in (["-m", "e2b"], ["-hf", "e2b"], ["-hf", REPOSITORY], ["-m", "absent.gguf"]):
            self.assertNotIn("demonstration", self.refused("chat", *model, *self.QUESTION))
        self.assertIn("cannot get", self.refused("bench"))
