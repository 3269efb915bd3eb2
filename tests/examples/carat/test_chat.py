"""`carat chat`, for one answer and at a terminal.

Random weights answer every change of the prompt differently, which shows exactly what was sent.
"""

import codecs
import os
import re
import signal
import subprocess

from support import ProgramTest, twin
from terminal import CTRL_C, CTRL_D, ENTER, LEFT, UP, Terminal, pasted

GREEDY = ("--temp", 0, "-t", 1, "--device", "cpu")
ENDLESS = ("--presence-penalty", -99, "--repeat-last-n", 3)  # it can only repeat itself
CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
SUM = "What is 23 + 45?"


def chat(*options):
    return ("chat", "-m", twin(), *GREEDY, *options)


def prompt_size(output):
    """The whole prompt, cached or not, by the line of speeds."""
    computed, cached = re.search(r"\[prompt (\d+) [^,]*?(?:(\d+) cached)?,", output).groups("0")
    return int(computed) + int(cached)


class OneAnswerTest(ProgramTest):
    def answer(self, *options, stdin=b""):
        out, err = self.carat(*chat("-n", 12, *options), stdin=stdin)
        return out, prompt_size(err)

    def test_the_answer_alone_goes_to_stdout(self):
        out, err = self.carat("chat", "-m", "demo", *GREEDY, "-p", SUM)
        self.assertRegex(out, r"^.*68.*\n$")
        self.assertRegex(err, r"^\[prompt \d+ tokens at [\d.]+/s, answer \d+ tokens at .*\]\n$")

    def test_thoughts_go_to_stderr(self):
        out, err = self.carat("chat", "-m", "demo", *GREEDY, "--think", "-p", SUM)
        self.assertRegex(out, r"^.*68.*\n$")
        self.assertRegex(err, r"(?s)^\[thought\]\n.+\n\[end of thought\]\n")

    def test_every_way_of_saving_a_text_gives_the_same_answer(self):
        text = "Café 日本 😀\n\nsecond line\n"
        windows = text.replace("\n", "\r\n")
        expected = self.answer("-p", text)
        for data in [
            text.encode(),
            codecs.BOM_UTF8 + windows.encode(),
            codecs.BOM_UTF16_LE + windows.encode("utf-16-le"),
            codecs.BOM_UTF16_BE + windows.encode("utf-16-be"),
        ]:
            self.assertEqual(self.answer("-f", self.write("prompt", data)), expected)
            self.assertEqual(self.answer(stdin=data), expected)
        self.assertNotEqual(self.answer("-p", text.replace("\n\n", "\n")), expected)

    def test_a_file_follows_the_prompt(self):
        self.assertEqual(self.answer("-p", "a", "-f", "-", stdin=b"b"), self.answer("-p", "a\n\nb"))

    def test_what_is_not_text_is_refused(self):
        for data, cause in [
            (b" \n", "empty"),
            (b"caf\xe9!", "not UTF-8 text, at byte 3"),
            (b"a\0b\0", "not UTF-8 text, at byte 1"),
            (b"\xc0\x80", "not UTF-8"),
            (codecs.BOM_UTF16_LE + b"a\0b", "not UTF-16 text, at byte 4"),
            (codecs.BOM_UTF16_LE + b"\x00\xd8a\0", "not UTF-16 text, at byte 2"),
        ]:
            self.assertIn(cause, self.refused(*chat(), stdin=data))

    def test_a_flag_that_is_not_utf8_is_refused(self):
        latin1 = os.fsdecode(b"caf\xe9")
        for flags in (["-p", latin1], ["-sys", latin1, "-p", SUM]):
            self.assertIn("prompt is not UTF-8 text, at byte 3", self.refused(*chat(*flags)))

    def test_a_closed_stderr_is_no_failure_but_a_closed_stdout_is(self):
        command = chat("-n", 12, "-p", SUM)
        process = self.start(*command, preexec_fn=lambda: os.close(2))
        self.assertEqual(self.finish(process), (self.carat(*command)[0], ""))
        process = self.start(*command, preexec_fn=lambda: os.close(1))
        self.assertIn("cannot write", self.finish(process, code=1)[1])

    def test_the_system_prompt_reaches_the_model(self):
        plain, instructed = self.answer("-p", "hi"), self.answer("-sys", "Be brief.", "-p", "hi")
        self.assertGreater(instructed[1], plain[1])

    def test_sampling_flags_reach_the_sampler(self):
        def draw(*options):
            return self.carat("chat", "-m", twin(), "-t", 1, "-n", 30, "-p", "hi", *options)[0]

        best, hot = draw("--temp", 0), ("--temp", 20, "--seed", 1)
        self.assertEqual(draw(*hot), draw(*hot))
        self.assertNotEqual(draw(*hot), draw("--temp", 20, "--seed", 2))
        for narrow in (["--top-k", 1], ["--top-p", 0.001], ["--min-p", 1]):
            self.assertEqual(draw(*hot, *narrow), best)
        for penalty in (["--presence-penalty", -99], ["--frequency-penalty", -99]):
            self.assertNotEqual(draw("--temp", 0, *penalty), best)
            self.assertEqual(draw("--temp", 0, *penalty, "--repeat-last-n", 0), best)

    def test_nothing_is_cut_silently(self):
        self.assertRegex(self.carat(*chat("-n", 3, "-p", "hi"))[1], "answer 3 tokens.*limit of -n")
        size = self.answer("-p", "hi")[1]
        self.assertRegex(self.refused(*chat("-c", size - 1, "-p", "hi")), f"{size}.*{size - 1}")
        out, err = self.carat(*chat("-c", size + 4, "-p", "hi"), code=1)
        self.assertNotEqual(out, "")
        self.assertIn("cut short", err)


class TerminalTest(ProgramTest):
    def open(self, *arguments, **streams):
        terminal = Terminal(self, *arguments, **streams)
        self.assertIn("/help", terminal.prompt())
        return terminal

    def size_alone(self, text):
        return prompt_size(self.carat(*chat("-n", 1, "-f", "-"), stdin=text.encode())[1])


class EditingTest(TerminalTest):
    def test_leaving_restores_the_terminal(self):
        for keys in (CTRL_D, "/exit" + ENTER):
            terminal = self.open(*chat())
            self.assertEqual(terminal.leave(keys), 0)
            self.assertFalse(terminal.is_editing())

    def assert_sends(self, keys, text):
        self.environment["NO_COLOR"] = "1"
        terminal = self.open(*chat("-n", 12), stdout=subprocess.PIPE)
        self.assertEqual(prompt_size(terminal.enter(keys)), self.size_alone(text))
        self.assertEqual(terminal.leave(CTRL_D), 0)
        expected = self.carat(*chat("-n", 12), stdin=text.encode())[0]
        self.assertEqual(terminal.process.stdout.read().decode(), expected)

    def test_a_line_can_be_edited_in_any_locale(self):
        self.assert_sends(f"né 日😀\x7f本c{LEFT}b", "né 日本bc")

    def test_a_paste_is_one_message(self):
        for line_end in ("\r", "\n", "\r\n"):
            text = "/exit\n\n\tcafé\nend"
            self.assert_sends(pasted(text.replace("\n", line_end)) + "!", text + "!")

    def test_a_paste_may_be_taller_than_the_screen(self):
        text = "".join(f"line {number} of a long text\n" for number in range(300))
        self.assert_sends(pasted(text), text)

    def test_pasting_works_again_after_the_program_was_suspended(self):
        terminal = self.open(*chat())
        terminal.process.send_signal(signal.SIGCONT)
        terminal.prompt()
        self.assertEqual(terminal.leave(CTRL_D), 0)

    def test_alt_enter_starts_a_line(self):
        self.assert_sends("a\x1b\rb", "a\nb")

    def test_a_path_is_no_command(self):
        self.assert_sends("/usr/bin is what?", "/usr/bin is what?")

    def test_ctrl_c_clears_the_line(self):
        terminal = self.open(*chat("-n", 2))
        terminal.type("never mind")
        terminal.expect("mind")
        terminal.type(CTRL_C)
        terminal.prompt()
        self.assertEqual(prompt_size(terminal.enter("hi")), self.size_alone("hi"))


class ConversationTest(TerminalTest):
    def test_commands(self):
        terminal = self.open(*chat("-n", 4))
        self.assertIn("no answer to redo", terminal.enter("/regen"))
        self.assertIn("/regen", terminal.enter("/help"))
        self.assertIn("no command /frob", terminal.enter("/frob"))
        first = prompt_size(terminal.enter("hello"))
        second = terminal.enter(UP)
        self.assertGreater(prompt_size(second), first)
        self.assertIn("cached", second)
        self.assertEqual(prompt_size(terminal.enter("/regen")), prompt_size(second))
        terminal.enter("/clear")
        self.assertEqual(prompt_size(terminal.enter("hello")), first)
        self.assertIn("Thinking is on", terminal.enter("/think"))
        self.assertGreater(prompt_size(terminal.enter("/regen")), first)
        self.assertIn("Thinking is off", terminal.enter("/think off"))

    def test_ctrl_c_stops_the_answer_and_not_the_program(self):
        terminal = self.open(*chat(*ENDLESS))
        for _ in range(2):
            terminal.type("hello" + ENTER)
            terminal.expect(r"(?s)hello.{40}")
            terminal.type(CTRL_C)
            self.assertIn("stopped]", terminal.prompt())
        self.assertEqual(terminal.leave(CTRL_D), 0)

    def test_a_long_prompt_shows_progress_and_can_be_stopped(self):
        terminal = self.open(*chat("-b", 16))
        terminal.type(pasted("a long text, " * 5000) + ENTER)
        terminal.expect(r"Reading \[[#.]+\] \d+% of \d+ tokens, .* left")
        terminal.type(CTRL_C)
        self.assertIn("answer 0 tokens, stopped]", terminal.prompt())

    def test_thoughts_are_dimmed_or_else_labelled(self):
        think = ("chat", "-m", "demo", *GREEDY, "--think")
        self.assertRegex(self.open(*think).enter(SUM), r"\x1b\[2m[^[]+\x1b\[0m\n+[^\x1b]*68")
        self.environment["NO_COLOR"] = "1"
        plain = self.open(*think).enter(SUM)
        self.assertRegex(plain, r"(?s)\[thought\].*\[end of thought\].*68")
        self.assertNotIn("\x1b[2m", plain)

    def test_the_models_control_characters_are_spelt_out(self):
        self.environment["TERM"] = "dumb"
        noise = ("chat", "-m", twin(), "-t", 1, "--temp", 99, "--top-k", 0, "--top-p", 1, "-s", 1)
        noise += ("-n", 600, "-p", "hi")
        self.assertRegex("".join(self.carat(*noise)), CONTROL)
        shown = Terminal(self, *noise).expect(r"\[prompt .*\]")
        self.assertNotRegex(shown, CONTROL)
        self.assertRegex(shown, r"\\x[01][0-9a-f]")


class FullContextTest(TerminalTest):
    CHOICE = "[d]rop the oldest turns, [s]tart again from this message, or [c]ancel? "
    LONG = "x y " * 20

    def setUp(self):
        """Holds short turns until the long message just does not fit."""
        super().setUp()
        self.alone = self.size_alone(self.LONG)
        self.context = 4 * self.alone
        self.terminal = self.open(*chat("-n", 2, "-c", self.context))
        self.held = 0
        while self.held + self.alone < self.context:
            self.held = prompt_size(self.terminal.enter("hi"))
        self.assertIn("context is full", self.terminal.enter(self.LONG, then=self.CHOICE))

    def test_dropping_keeps_the_latest_turns(self):
        self.terminal.enter("what?", then=self.CHOICE)
        size = prompt_size(self.terminal.enter("d"))
        self.assertTrue(self.alone < size <= self.context // 2, size)

    def test_starting_again_keeps_the_message(self):
        self.assertEqual(prompt_size(self.terminal.enter("s")), self.alone)

    def test_cancelling_loses_nothing(self):
        self.assertIn("Up brings it back", self.terminal.enter("c"))
        self.assertEqual(prompt_size(self.terminal.enter("/regen")), self.held)
        self.terminal.enter("/clear")
        self.assertEqual(prompt_size(self.terminal.enter(UP * 3)), self.alone)

    def test_a_message_too_long_by_itself_costs_no_turns(self):
        self.terminal.enter("c")
        self.assertIn("would not help", self.terminal.enter(self.LONG * 8))
        self.assertEqual(prompt_size(self.terminal.enter("/regen")), self.held)


class CutAnswerTest(TerminalTest):
    def test_an_answer_that_fills_the_context_can_be_had_again(self):
        first = self.size_alone("hi")
        terminal = self.open(*chat("-n", 30, "-c", 2 * first + 45, *ENDLESS))
        terminal.enter("hi")
        self.assertIn("cut short", terminal.enter("hi", then=FullContextTest.CHOICE))
        self.assertEqual(prompt_size(terminal.enter("s")), first)
