"""The models on this machine: `carat list`, `carat rm`, Ollama's store, and files that change."""

import contextlib
import http.client
import json
import os
import signal
import time
from pathlib import Path

import test_download
from mock_hub import sha256
from server import Server, user
from support import IMAGES, ROOT, TIMEOUT, ProgramTest, gguf_with_strings, mmproj, twin
from terminal import ENTER, Terminal
from test_download import FOLDER, NAME, REPOSITORY

BRIEFLY = ("--temp", 0, "-t", 1, "--device", "cpu", "-n", 12, "--image-tokens", 70)
LOOK = ("--image", IMAGES / "colour.bmp", "-p", "What is it?")
OTHER = "model-Q8_0.gguf"


class StoreTest(test_download.HubTest):
    def setUp(self):
        super().setUp()
        self.ollama = self.folder / "ollama"
        self.environment["OLLAMA_MODELS"] = str(self.ollama)
        self.hub.files = {NAME: twin().read_bytes(), "mmproj.gguf": mmproj().read_bytes()}

    def add_blob(self, data):
        self.write(self.ollama / "blobs" / f"sha256-{sha256(data)}", data)
        return f"sha256:{sha256(data)}"

    def add_to_ollama(self, name, **files):
        """Returns the manifest's path. Each keyword is the kind of one layer."""
        layers = [
            {
                "mediaType": f"application/vnd.ollama.image.{kind}",
                "digest": self.add_blob(path.read_bytes()),
            }
            for kind, path in files.items()
        ]
        path = self.ollama / "manifests/registry.ollama.ai" / name
        return self.write(path, json.dumps({"schemaVersion": 2, "layers": layers}).encode())


class OllamaTest(StoreTest):
    def test_a_name_or_a_blob_finds_the_projector_through_the_manifest(self):
        self.add_to_ollama("library/gemma4/e2b", model=twin(), projector=mmproj())
        before = self.stored()
        expected = self.carat("chat", "-m", twin(), "--mmproj", mmproj(), *BRIEFLY, *LOOK)[0]
        blob = self.ollama / "blobs" / f"sha256-{sha256(twin().read_bytes())}"
        for name in ("gemma4:e2b", "registry.ollama.ai/library/Gemma4:E2B", blob):
            self.assertEqual(self.carat("chat", "-m", name, *BRIEFLY, *LOOK)[0], expected)
        self.assertEqual((self.stored(), self.hub.site.requests), (before, []))

    def test_the_default_store_and_tag_and_the_drafter(self):
        del self.environment["OLLAMA_MODELS"]
        self.ollama = self.folder / ".ollama/models"
        demo = ROOT / "examples/demo"
        files = {"model": demo / "carat-demo.gguf", "draft": demo / "carat-demo-draft.gguf"}
        self.add_to_ollama("someone/tuned/latest", **files)
        out = self.carat("inspect", "-m", "someone/tuned", "--device", "cpu")[0]
        self.assertIn("all that the drafter takes", out)

    def test_a_manifest_may_list_one_for_each_runner(self):
        path = self.add_to_ollama("library/gemma4/e2b", model=twin())
        children = [{"runner": "mlx", "digest": "sha256:" + "0" * 64}]
        children += [{"runner": "llamacpp", "digest": self.add_blob(path.read_bytes())}]
        path.write_text(json.dumps({"manifests": children}))
        self.assertIn("Memory for", self.carat("inspect", "-m", "gemma4:e2b")[0])

    def test_errors_name_the_cause(self):
        self.add_to_ollama("library/gemma4/text", model=twin())
        self.add_to_ollama("library/gemma4/lora", model=twin(), adapter=mmproj())
        self.add_to_ollama("library/gemma4/mlx", tensor=mmproj())
        self.add_to_ollama("library/gemma4/cut", model=twin()).write_text("{")
        outside = self.add_to_ollama("library/gemma4/outside", model=twin())
        outside.write_text(outside.read_text().replace("sha256:", "sha256:/../"))
        for tag, cause in [
            ("absent", "no file or Ollama model gemma4:absent"),
            ("text", "--mmproj FILE, as gemma4:text has none"),
            ("lora", "LoRA adapter"),
            ("mlx", "not stored as a GGUF"),
            ("cut", "cannot read its manifest"),
            ("outside", "expected a SHA-256 digest"),
        ]:
            self.assertIn(cause, self.refused("chat", "-m", f"gemma4:{tag}", *BRIEFLY, *LOOK))


class ListTest(StoreTest):
    def test_an_empty_machine_lists_nothing(self):
        out, err = self.carat("list")
        self.assertEqual((out, self.stored()), ("", []))
        self.assertIn("carat pull", err)

    def test_both_stores_are_shown_without_the_network(self):
        self.hub.files[OTHER] = gguf_with_strings({b"general.architecture": b"llama\x1b"})
        for arguments in (["e2b", "--mmproj"], [REPOSITORY], [f"{REPOSITORY}:Q8_0"]):
            self.carat("pull", *arguments)
        self.add_to_ollama("library/gemma4/e2b", model=twin(), projector=mmproj())
        self.hub.site.requests.clear()
        size = f"{twin().stat().st_size / 2**20:.1f} MiB"
        expected = [
            "NAME +STORE +SIZE +COMPANIONS +TYPES",
            f"e2b +Hugging Face +{size} +mmproj +Q4_0, .*Q6_K.*",
            f"{REPOSITORY}:{NAME} +Hugging Face +{size} +none +Q4_0.*",
            rf"{REPOSITORY}:{OTHER} +Hugging Face +\d+ B +none +F32",
            "  unusable: [^\x1b]*llama[^\x1b]*?",
            f"gemma4:e2b +Ollama +{size} +mmproj +Q4_0.*",
        ]
        self.assertRegex(self.carat("list")[0], "^" + "\n".join(expected) + "\n$")
        self.assertEqual(self.hub.site.requests, [])


class RemoveTest(StoreTest):
    def test_every_version_goes_and_the_companions_with_the_last_model(self):
        self.hub.files[OTHER] = b"other"
        self.pull(f"{REPOSITORY}:Q8_0")
        self.hub.files[OTHER] = b"newer"
        self.pull(f"{REPOSITORY}:Q8_0")
        self.carat("pull", REPOSITORY, "--mmproj")
        before = self.stored()
        self.assertIn(f"choose one of {NAME}, {OTHER}", self.refused("rm", REPOSITORY))
        self.assertIn("nothing cached matches F16", self.refused("rm", f"{REPOSITORY}:F16"))
        self.assertEqual(self.stored(), before)
        self.assertIn("freed 10 B", self.carat("rm", f"{REPOSITORY}:Q8_0")[1])
        self.assertRegex(self.carat("list")[0], f"\n{REPOSITORY} .* mmproj ")
        self.carat("rm", REPOSITORY)
        self.assertFalse((self.cache / FOLDER).exists())
        self.assertIn("has no GGUF file", self.refused("rm", REPOSITORY))

    def test_a_shared_blob_and_other_files_stay(self):
        self.hub.files |= {OTHER: self.hub.files[NAME], "README.md": b"About."}
        readme, other = self.pull(f"{REPOSITORY}:README.md"), self.pull(f"{REPOSITORY}:Q8_0")
        model = self.pull()
        self.assertIn("freed 0 B", self.carat("rm", f"{REPOSITORY}:Q4_0")[1])
        self.assertFalse(model.is_symlink())
        self.assertTrue(other.read_bytes() == twin().read_bytes())
        self.carat("rm", REPOSITORY)
        self.assertEqual(
            self.stored(), [readme.resolve(), self.cache / FOLDER / "refs/main", readme]
        )

    def test_ollamas_files_stay_even_if_the_cache_links_to_them(self):
        self.add_to_ollama("library/gemma4/e2b", model=twin())
        before = self.stored()
        self.assertIn("ollama rm", self.refused("rm", "gemma4:e2b", code=2))
        blob = self.pull().resolve()
        blob.unlink()
        blob.symlink_to(next((self.ollama / "blobs").iterdir()))
        self.carat("rm", REPOSITORY)
        self.assertEqual(self.stored(), before)


def truncate(path):
    os.truncate(path, 4096)


def overwrite(path):
    time.sleep(0.02)  # past the clock tick in which carat read the file, or it looks like `touch`
    size = path.stat().st_size
    with path.open("r+b", buffering=0) as file:
        file.seek(size // 2)
        file.write(b"\xff" * 4096)


class ChangeTest(ProgramTest):
    MESSAGE = "was truncated or overwritten while it was in use"

    def copy(self, source):
        return self.write(source.name, source.read_bytes())

    def test_a_conversation_names_the_file_and_exits(self):
        for change, source in [(truncate, twin()), (overwrite, twin()), (truncate, mmproj())]:
            files = ("-m", self.copy(twin()), "--mmproj", self.copy(mmproj()))
            terminal = Terminal(self, "chat", *files, *BRIEFLY)
            terminal.prompt()
            change(self.folder / source.name)
            terminal.type("Hello" + ENTER)
            terminal.expect(f"{source.name} {self.MESSAGE}")
            self.assertEqual(terminal.process.wait(TIMEOUT), 1)
            self.assertFalse(terminal.is_editing())

    def test_a_bus_error_is_blamed_on_the_file_only_if_that_changed(self):
        for change, code in [(truncate, 1), (os.stat, -signal.SIGBUS)]:
            model = self.copy(twin())
            terminal = Terminal(self, "chat", "-m", model, *BRIEFLY)
            terminal.prompt()
            change(model)
            terminal.process.send_signal(signal.SIGBUS)
            self.assertEqual(terminal.process.wait(TIMEOUT), code)

    def test_a_server_is_never_healthy_afterwards_and_exits(self):
        for change in (truncate, overwrite):
            model = self.copy(twin())
            with Server(model) as server:
                change(model)
                with contextlib.suppress(OSError, http.client.HTTPException):  # it may be gone
                    self.assertEqual(server.fetch("/health").status, 503)
                self.assertEqual(server.process.wait(TIMEOUT), 1)
                self.assertIn(f"{model} {self.MESSAGE}", server.process.stderr.read())

    def test_touching_replacing_and_deleting_do_no_harm(self):
        model = self.copy(twin())
        request = {"messages": user("Hello"), "max_tokens": 2}
        with Server(model) as server:
            for change in (Path.touch, self.write("new", b"new").replace, Path.unlink):
                change(model)
                self.assertEqual(server.fetch("/v1/chat/completions", request).status, 200)
