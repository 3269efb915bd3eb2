"""How drafters and mmproj files are found: in a repository, or beside a model."""

import fcntl
import threading
from dataclasses import replace

import mock_hub
import test_download
from support import IMAGES, ROOT, TIMEOUT, ProgramTest, gguf_with_strings, mmproj, synthesised, twin
from terminal import CTRL_C, ENTER, Terminal
from test_download import DATA, NAME, REPOSITORY

BRIEFLY = ("--temp", 0, "-t", 1, "--device", "cpu", "-n", 12, "--image-tokens", 70)
LOOK = ("--image", IMAGES / "colour.bmp", "-p", "What is it?")
SUM = ("-p", "What is 23 + 45?")
DRAFTER = "mtp-model.gguf"
MMPROJ = "model-mmproj.gguf"
GOOGLE = "google/gemma-4-E2B-it-qat-q4_0-gguf"
UNSLOTH = "unsloth/gemma-4-E2B-it-qat-GGUF"


class CompanionTest(test_download.HubTest):
    def downloads(self):
        return [request.path[1:] for request in self.hub.storage.requests]

    def chat(self, *flags, code=0):
        return self.carat("chat", "-hf", REPOSITORY, *BRIEFLY, *flags, code=code)

    def go_offline(self):
        self.environment["HF_HUB_OFFLINE"] = "1"


class PullTest(CompanionTest):
    def test_the_best_companions_are_chosen_from_published_names(self):
        model = "gemma-4-12B-it-Q4_0"
        for number, (drafter, projector, *others) in enumerate(
            [
                ("mtp-gemma-4-12B-it", "mmproj-gemma-4-12b-it-qat-q4_0", "MTP/mtp-12B-it-BF16"),
                ("mtp-m-Q4_0", "gemma-4-12B-it-mmproj", "mtp-m-Q8_0", "mtp-m", "E2B-mmproj-BF16"),
                ("MTP/mtp-Q8_0", "mmproj-BF16", "mmproj-F16", "mmproj-F32", "../mtp-Q4_0"),
            ]
        ):
            names = [f"{name}.gguf" for name in (model, drafter, projector, *others)]
            self.hub.files = {name: name.encode() for name in sorted(names)}
            self.hub.storage.requests.clear()
            out, _ = self.carat("pull", f"owner/r{number}", "--mmproj")
            self.assertEqual(self.downloads(), names[:3])
            self.assertRegex(out, f"^.*/{model}.gguf\n$")

    def test_a_drafter_is_never_the_model(self):
        names = ["gemma-4-12B-it-UD-Q4_K_XL.gguf", "MTP/gemma-4-12B-it-Q4_0-MTP.gguf"]
        self.hub.files = {name: name.encode() for name in names}
        self.assertEqual(self.pull().name, names[0])
        self.assertEqual(self.downloads(), names)
        self.assertIn("no whole model matches", self.refused("pull", f"{REPOSITORY}:Q4_0"))

    def test_the_drafter_comes_unless_refused_and_the_mmproj_if_asked_for(self):
        self.hub.files |= {DRAFTER: b"drafter", MMPROJ: b"mmproj"}
        for flags, expected in [
            (["--no-drafter"], [NAME]),
            ([], [NAME, DRAFTER]),
            (["--mmproj"], [NAME, DRAFTER, MMPROJ]),
        ]:
            self.carat("pull", REPOSITORY, *flags)
            self.assertEqual(self.downloads(), expected)

    def test_asking_for_an_mmproj_that_is_not_there_fails_and_keeps_the_model(self):
        self.assertIn("has no mmproj", self.refused("pull", REPOSITORY, "--mmproj"))
        self.assertEqual(self.blob.read_bytes(), DATA)


class DrafterTest(CompanionTest):
    def setUp(self):
        super().setUp()
        self.hub.files = {
            NAME: (ROOT / "examples/demo/carat-demo.gguf").read_bytes(),
            DRAFTER: (ROOT / "examples/demo/carat-demo-draft.gguf").read_bytes(),
        }

    def test_it_comes_with_the_model_and_then_needs_no_network(self):
        named = self.carat("chat", "-m", "demo", "-md", "demo", *BRIEFLY, *SUM, "--draft", 3)[1]
        accepted = named[named.rindex(",") :]
        self.assertIn("drafted", accepted)
        self.assertIn(accepted, self.chat(*SUM, "--draft", 3)[1])
        self.assertEqual(self.downloads(), [NAME, DRAFTER])
        self.hub.site.requests.clear()
        self.assertIn(accepted, self.chat(*SUM, "--draft", 3)[1])
        self.assertEqual(self.hub.site.requests, [])

    def test_a_short_name_gets_it_from_another_repository(self):
        self.hub.listed = {GOOGLE: [NAME], UNSLOTH: [DRAFTER]}
        chat = ("chat", "-m", "e2b", *BRIEFLY, *SUM, "--draft", 3)
        self.assertIn(f"using the MTP drafter {DRAFTER} from {UNSLOTH}", self.carat(*chat)[1])
        self.hub.site.requests.clear()
        named = self.carat("chat", "-m", "demo", "-md", "demo", *BRIEFLY, *SUM, "--draft", 3)[1]
        self.assertIn(named[named.rindex(",") :], self.carat(*chat)[1])
        self.assertEqual(self.hub.site.requests, [])
        self.assertIn(f"`carat rm {UNSLOTH}` removes that", self.carat("rm", "e2b")[1])
        self.carat("rm", UNSLOTH)
        self.assertEqual(self.stored(), [])

    def test_a_short_name_tries_each_repository_and_then_does_without(self):
        self.hub.listed = {GOOGLE: [NAME]}
        self.hub.faults = [test_download.unchanged] + [test_download.refuse(403)] * 2
        out, err = self.carat("chat", "-m", "e2b", *BRIEFLY, *SUM)
        self.assertIn("68", out)
        self.assertRegex(err, f"cannot get the drafter of {UNSLOTH}.*works without it")
        self.hub.listed[UNSLOTH] = []
        self.assertIn("from ggml-org/gemma-4-E2B-it-GGUF", self.carat("pull")[1])

    def test_draft_off_leaves_it(self):
        self.chat(*SUM, "--draft", "off")
        self.assertEqual(self.downloads(), [NAME])

    def test_a_named_drafter_leaves_it(self):
        self.chat(*SUM, "-md", "demo")
        self.assertEqual(self.downloads(), [NAME])

    def test_a_failed_download_does_not_stop_the_chat(self):
        self.hub.faults = [lambda answer: answer, lambda answer: replace(answer, status=403)]
        out, err = self.chat(*SUM)
        self.assertIn("68", out)
        self.assertRegex(err, "cannot get the drafter of owner/name.*403.*carat pull")

    def test_one_that_does_not_work_does_not_stop_the_chat(self):
        self.hub.files[DRAFTER] = twin().read_bytes()
        out, err = self.chat(*SUM)
        self.assertIn("68", out)
        self.assertIn("going on without the drafter", err)


class MmprojTest(CompanionTest):
    def setUp(self):
        super().setUp()
        self.hub.files = {NAME: twin().read_bytes(), MMPROJ: mmproj().read_bytes()}

    def test_it_comes_with_the_first_image_and_then_works_offline(self):
        self.chat(*SUM)
        self.assertIn("--no-mmproj", self.chat(*LOOK, "--no-mmproj", code=1)[1])
        self.assertIn("found none of them", self.chat("--image", twin(), *SUM, code=1)[1])
        self.assertEqual(self.downloads(), [NAME])
        named = self.carat("chat", "-m", twin(), "--mmproj", mmproj(), *BRIEFLY, *LOOK)[0]
        self.assertEqual(self.chat(*LOOK)[0], named)
        self.assertEqual(self.downloads(), [NAME, MMPROJ])
        self.go_offline()
        self.assertEqual(self.chat(*LOOK)[0], named)

    def test_errors_say_why_there_is_none(self):
        del self.hub.files[MMPROJ]
        self.assertIn("--mmproj FILE, as owner/name has none", self.chat(*LOOK, code=1)[1])
        self.go_offline()
        self.assertRegex(self.chat(*LOOK, code=1)[1], "cannot get the mmproj.*HF_HUB_OFFLINE")

    def test_ctrl_c_stops_its_download_and_not_the_conversation(self):
        terminal = Terminal(self, "chat", "-hf", REPOSITORY, *BRIEFLY)
        terminal.prompt()
        self.hub.faults = [test_download.drop_after(1)] * 100_000
        terminal.type(f"/image {IMAGES}/colour.bmp{ENTER}")
        terminal.expect("trying again")
        terminal.type(CTRL_C)
        self.assertIn("the download was stopped", terminal.prompt())
        self.hub.faults = []
        self.assertIn("Image 1", terminal.enter(f"/image {IMAGES}/colour.bmp"))
        self.assertIn("answer 12 tokens", terminal.enter("What is it?"))

    def test_ctrl_c_stops_the_wait_for_a_silent_hub_or_another_program(self):
        terminal = Terminal(self, "chat", "-hf", REPOSITORY, *BRIEFLY)
        terminal.prompt()
        asked, over = threading.Event(), threading.Event()
        self.addCleanup(over.set)
        self.hub.faults = [lambda _: asked.set() or over.wait()]
        terminal.type(f"/image {IMAGES}/colour.bmp{ENTER}")
        terminal.expect("downloading")
        self.assertTrue(asked.wait(TIMEOUT))
        terminal.type(CTRL_C)
        shown = terminal.prompt()
        self.assertIn("the download was stopped", shown)
        self.assertNotIn("trying again", shown)

        name = mock_hub.sha256(self.hub.files[MMPROJ]) + ".lock"
        with next(self.blob.parents[2].glob(f".locks/*/{name}")).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            terminal.type(f"/image {IMAGES}/colour.bmp{ENTER}")
            terminal.expect("waiting for another program")
            terminal.type(CTRL_C)
            self.assertIn("the wait was stopped", terminal.prompt())


class FolderTest(ProgramTest):
    def look(self, *flags, code=0):
        return self.carat("chat", "-m", "model.gguf", *BRIEFLY, *LOOK, *flags, code=code)

    def test_only_one_mmproj_that_fits_is_taken(self):
        (self.folder / "model.gguf").symlink_to(twin())
        self.write("mmproj-cut.gguf", b"GGUF")
        self.write("mmproj-narrow.gguf", gguf_with_strings({}, b"mm.input_projection.weight"))
        self.assertRegex(self.look(code=1)[1], "--mmproj FILE.* found none")
        (self.folder / "mmproj-F16.gguf").symlink_to(mmproj())
        self.assertEqual(self.look()[0], self.look("--mmproj", mmproj())[0])
        (self.folder / "mmproj-tuned.gguf").symlink_to(mmproj())
        self.assertRegex(self.look(code=1)[1], "--mmproj FILE.* mmproj-F16.gguf, mmproj-tuned.gguf")

    def test_the_preferred_precision_is_taken(self):
        (self.folder / "model.gguf").symlink_to(twin())
        (self.folder / "mmproj-BF16.gguf").symlink_to(mmproj())
        other = synthesised("mmproj.gguf", "tiny-e", "--mmproj", "--seed", "1")
        for precision in ("F16", "F32"):
            (self.folder / f"mmproj-{precision}.gguf").symlink_to(other)
        self.assertEqual(self.look()[0], self.look("--mmproj", mmproj())[0])
        self.assertNotEqual(self.look()[0], self.look("--mmproj", other)[0])

    def test_an_mmproj_that_comes_after_the_load_is_refused_at_once(self):
        (self.folder / "model.gguf").symlink_to(twin())
        terminal = Terminal(self, "chat", "-m", self.folder / "model.gguf", *BRIEFLY)
        terminal.prompt()
        self.assertIn("found none", terminal.enter(f"/image {IMAGES}/colour.bmp"))
        (self.folder / "mmproj-F16.gguf").symlink_to(mmproj())
        self.assertIn("start carat again", terminal.enter(f"/image {IMAGES}/colour.bmp"))
