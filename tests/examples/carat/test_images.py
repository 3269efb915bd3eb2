"""Images in `carat chat`.

Random weights answer every change of the prompt differently, which shows exactly what was sent.
"""

import shlex
import subprocess
from urllib.parse import quote

import test_chat
from support import IMAGES, ProgramTest, mmproj, twin
from terminal import CTRL_D, UP
from test_chat import GREEDY, prompt_size

FIRST, SECOND = IMAGES / "colour.bmp", IMAGES / "one-bit.png"
TOKENS = {70: 60, 140: 135, 280: 252}  # of either, by budget


def chat(*flags, shape="tiny-e", budget=70):
    model = ("-m", twin(shape), "--mmproj", mmproj(shape), "--image-tokens", budget)
    return ("chat", *model, *GREEDY, "-n", 12, *flags)


class OneAnswerTest(ProgramTest):
    def answer(self, *images, **settings):
        flags = [word for image in images for word in ("--image", image)]
        out, err = self.carat(*chat(*flags, "-p", "What is it?", **settings))
        return out, prompt_size(err)

    def test_the_answer_follows_the_pixels_and_their_order(self):
        for shape in ("tiny-e", "tiny-dense", "tiny-moe"):
            orders = [(), (FIRST,), (SECOND,), (FIRST, SECOND), (SECOND, FIRST)]
            answers = {self.answer(*images, shape=shape)[0] for images in orders}
            self.assertEqual(len(answers), len(orders), shape)

    def test_the_format_and_the_name_do_not_matter(self):
        misnamed = self.write("photo.jpg", (IMAGES / "lossless.webp").read_bytes())
        self.assertEqual(self.answer(misnamed), self.answer(FIRST))

    def test_the_budget_sets_the_tokens(self):
        one = self.answer(FIRST)[1]
        self.assertEqual(self.answer(FIRST, FIRST)[1], one + TOKENS[70] + 2)
        self.assertEqual(self.answer(FIRST, budget=140)[1], one + TOKENS[140] - TOKENS[70])

    def test_inspect_counts_the_vision_encoder(self):
        inspect = ("inspect", "-m", twin(), "--device", "cpu")
        self.assertRegex(self.carat(*inspect, "--mmproj", mmproj())[0], r"\n  vision +[\d.]+ MiB")
        self.assertNotIn("vision", self.carat(*inspect)[0])


class RefusalTest(ProgramTest):
    def test_a_bad_file_is_named_before_any_model_is_fetched(self):
        self.write("cut.png", SECOND.read_bytes()[:-20])
        self.write("phone.jpg", b"\0\0\0\x18ftypheic")
        for name, cause in [
            ("cut.png", "cut.png: cannot read the PNG: the file is cut short"),
            ("phone.jpg", "phone.jpg: expected JPEG, PNG, WebP, GIF or BMP, found HEIC"),
            ("absent.png", "absent.png: No such file"),
            (".", "Is a directory"),
        ]:
            self.assertRegex(self.refused("chat", "--image", name, "-p", "Hi"), f"^.*{cause}.*\n$")

    def test_a_model_that_cannot_see_says_what_it_needs(self):
        self.assertIn("--mmproj", self.refused("chat", "-m", "demo", "--image", FIRST, "-p", "Hi"))


class AttachingTest(test_chat.TerminalTest):
    def test_paths_may_come_as_terminals_paste_them(self):
        path = self.write("my photos/it's 100% (é).bmp", FIRST.read_bytes())
        escaped = "".join(c if c.isalnum() or c == "/" else "\\" + c for c in str(path))
        relative = path.relative_to(self.folder)
        spellings = [path, escaped + " ", shlex.quote(str(path)), f'"{path}"', f" {relative}"]
        spellings += [f"~/{relative}", f'~/"{relative}"', "file://" + quote(str(path))]
        terminal = self.open(*chat())
        for count, spelling in enumerate(spellings, 1):
            self.assertIn(f"Image {count} of the next", terminal.enter(f"/image {spelling}"))


class ConversationTest(test_chat.TerminalTest):
    def test_the_command_and_the_flag_give_the_same_answer(self):
        self.environment["NO_COLOR"] = "1"
        terminal = self.open(*chat("--image", FIRST), stdout=subprocess.PIPE)
        self.assertIn("No such file", terminal.enter("/image absent.png"))
        self.assertIn(f"takes {TOKENS[70]} tokens", terminal.enter(f"/image {SECOND}"))
        terminal.enter("Which?")
        self.assertEqual(terminal.leave(CTRL_D), 0)
        expected = self.carat(*chat("--image", FIRST, "--image", SECOND, "-p", "Which?"))[0]
        self.assertEqual(terminal.process.stdout.read().decode(), expected)

    def test_an_image_is_sent_once_and_stays_in_the_cache(self):
        terminal = self.open(*chat())
        terminal.enter(f"/image {FIRST}")
        first = prompt_size(terminal.enter("hi"))
        second = terminal.enter("hi")
        self.assertLess(prompt_size(second), first + TOKENS[70])
        self.assertRegex(second, r"prompt \d\d? tokens .* after \d\d+ cached")

    def test_a_failure_keeps_the_conversation_the_text_and_the_images(self):
        terminal = self.open(*chat("-c", 200, budget=280))
        held = prompt_size(terminal.enter("hi"))
        terminal.enter(f"/image {FIRST}")
        self.assertRegex(terminal.enter("hi"), "(?s)context is full.*Up brings it.*images are kept")
        self.assertIn("context is full", terminal.enter(UP))
        self.assertEqual(prompt_size(terminal.enter("/regen")), held)
        terminal.enter("/image")
        self.assertGreater(prompt_size(terminal.enter("hi")), held)
