"""`carat chat` with files, Tab, follow-up questions and saved sessions."""

import codecs
import os
import re
import subprocess

from support import mmproj
from terminal import CTRL_C, CTRL_D, ENTER, LEFT, UP, Terminal, pasted
from test_chat import GREEDY, SUM, TerminalTest, chat, prompt_size
from test_images import FIRST

TAB = "\t"
DEMO = ("chat", "-m", "demo", *GREEDY)
NAME, QUESTION = "My name is Marisol.", "What is my name?"
REPLACE = "That file exists. Replace it, [y]es or [n]o? "


class ConversationTest(TerminalTest):
    def answers(self, *lines, flags=()):
        """Types the lines, and returns all that the model wrote."""
        terminal = self.open(*chat("-n", 12, *flags), stdout=subprocess.PIPE)
        for line in lines:
            terminal.enter(line)
        self.assertEqual(terminal.leave(CTRL_D), 0)
        return terminal.process.stdout.read().decode()

    def answer(self, text, *flags):
        return self.carat(*chat("-n", 12, "-p", text, *flags))[0]


class ReadTest(ConversationTest):
    def test_files_begin_the_next_message_however_they_were_saved(self):
        self.write("a b.txt", codecs.BOM_UTF16_LE + "Café\r\n日本\r\n".encode("utf-16-le"))
        self.write("c.txt", b"two")
        whole = "File a b.txt:\nCafé\n日本\n\nFile c.txt:\ntwo\n\nWhich?"
        found = self.answers("/read 'a b.txt'", "/read ~/c.txt", "Which?", "hi")
        self.assertEqual(found, self.answers(pasted(whole), "hi"))
        self.assertEqual(self.answers("/read c.txt", "/read", "hi"), self.answer("hi"))

    def test_a_file_that_cannot_be_read_changes_nothing(self):
        self.write("latin1", b"caf\xe9!")
        self.write("blank", b" \n")
        self.write("long", b"x y " * 200)
        os.mkfifo(self.folder / "pipe")
        terminal = self.open(*chat("-n", 2, "-c", 100))
        for name, cause in {
            "latin1": "not UTF-8 text, at byte 3",
            "blank": "is empty",
            "long": "the context holds 100",
            "pipe": "not a regular file",
            ".": "not a regular file",
            "-": "No such file",
        }.items():
            self.assertIn(cause, terminal.enter(f"/read {name}"))
        self.assertEqual(prompt_size(terminal.enter("hi")), self.size_alone("hi"))

    def test_a_message_that_is_not_sent_keeps_its_files(self):
        self.write("notes", b"some notes")
        terminal = self.open(*chat("-n", 2, "-c", 100))
        terminal.enter("/read notes")
        self.assertIn("files are kept", terminal.enter("x y " * 200))
        size = self.size_alone("File notes:\nsome notes\n\nhi")
        self.assertEqual(prompt_size(terminal.enter("hi")), size)


class CommandTest(ConversationTest):
    def test_the_system_prompt_is_set_shown_and_removed(self):
        text = "Be brief.\nBe kind."
        found = self.answers("/system " + pasted(text), "/system", "hi")
        self.assertEqual(found, self.answer("hi", "-sys", text))
        self.assertEqual(self.answers("/system off", "hi", flags=("-sys", text)), self.answer("hi"))
        self.assertIn("is: Be brief.", self.open(*chat("-sys", "Be brief.")).enter("/system"))

    def test_the_system_prompt_may_be_in_a_file(self):
        self.write("system", codecs.BOM_UTF8 + b"a\r\nb\r\n")
        self.assertEqual(self.answer("hi", "-sysf", "system"), self.answer("hi", "-sys", "a\nb"))
        self.assertIn("excludes", self.refused(*chat("-sysf", "system", "-sys", "a"), code=2))

    def test_a_wrong_argument_does_nothing(self):
        terminal = self.open(*chat())
        self.assertIn("takes no argument", terminal.enter("/clear the table, please"))
        self.assertIn("on or off", terminal.enter("/think hard"))
        self.assertIn("no answer to continue", terminal.enter("/continue"))
        for command in ("/save", "/load"):
            self.assertIn("needs the name", terminal.enter(command))

    def test_a_cut_answer_is_continued(self):
        whole = self.carat(*DEMO, "-p", "Who are you?")[0]
        lines = b"Who are you?\n/continue\n/continue\n"
        pieces = self.carat(*DEMO, "-n", 3, "-cnv", stdin=lines)[0].splitlines()
        self.assertEqual(len(pieces), 3)
        self.assertTrue(whole.startswith("".join(pieces)), pieces)

    def test_old_turns_are_dropped_without_asking(self):
        lines = b"hello there\n" * 12
        self.assertIn(
            "context", self.carat(*chat("-n", 2, "-c", 64, "-cnv"), stdin=lines, code=1)[1]
        )
        err = self.carat(*chat("-n", 2, "-c", 64, "-cnv", "--drop-old-turns"), stdin=lines)[1]
        self.assertEqual(err.count("answer 2 tokens"), 12)
        self.assertIn("were dropped", err)


class CompletionTest(ConversationTest):
    def test_commands(self):
        terminal = self.open(*chat())
        self.assertIn("Thinking is on", terminal.enter(f"/th{TAB}on"))
        self.assertRegex(terminal.enter(f"/r{TAB}{TAB}g{TAB}"), "/read +/regen")
        self.assertIn("no answer to redo", terminal.prompt())  # the list had a prompt of its own

    def test_paths(self):
        for name in ("my notes/é's.txt", "my notes/è.txt", "my notes/.hidden", "my notes/\x1b[2J"):
            self.write(name, b"text")
        terminal = self.open(*chat())
        for start in ("my", "~/m", f"{self.folder}/m"):
            shown = terminal.enter(f"/read {start}{TAB}{TAB}é{TAB}")
            self.assertIn("\nè.txt  é's.txt\n", shown)
            self.assertIn("begins with this file", terminal.prompt())
        self.assertIn("begins with this file", terminal.enter(f"/read my è.txt{LEFT * 5}{TAB}"))
        self.assertIn("begins with this file", terminal.enter(f"/read my{TAB}.{TAB}"))
        self.assertIn("open absent/x:", terminal.enter(f"/read absent/{TAB}x"))

    def test_a_long_list_is_cut(self):
        for number in range(130):
            self.write(f"file{number:03}", b"")
        self.assertIn("file099  and 30 more", self.open(*chat()).enter(f"/read {TAB}{TAB}"))

    def test_a_message_takes_a_tab(self):
        self.assertEqual(self.answers(f"a{TAB}b"), self.answer("a\tb"))


class FollowUpTest(ConversationTest):
    def test_questions_follow_a_file(self):
        terminal = self.open(*DEMO, "-f", self.write("name", NAME.encode()), "-cnv")
        self.assertRegex(terminal.enter(QUESTION), "(?s)Your name is Marisol.*cached")

    def test_questions_come_from_the_terminal_after_piped_text(self):
        terminal = Terminal(self, *DEMO, "-f", "-", "-cnv", stdin=subprocess.PIPE)
        terminal.process.stdin.write(NAME.encode())
        terminal.process.stdin.close()
        terminal.prompt()
        self.assertIn("Your name is Marisol", terminal.enter(QUESTION))
        self.assertIn("Your name is Marisol", terminal.enter(UP))
        terminal.type(CTRL_C)
        terminal.prompt()
        self.assertEqual(terminal.leave(CTRL_D), 0)

        process = self.start(*DEMO, "-f", "-", "-cnv", start_new_session=True)
        self.assertIn("no terminal", self.finish(process, b"text", code=1)[1])

    def test_a_single_turn_has_none(self):
        self.assertEqual(self.open(*DEMO, "-st").leave(SUM + ENTER), 0)
        out = self.carat(*DEMO, "-cnv", "-st", "-p", SUM, stdin=b"hi\n")[0]
        self.assertRegex(out, r"^.*68.\n$")

    def test_questions_may_be_piped(self):
        lines = codecs.BOM_UTF8 + f"{QUESTION}\r\n\r\n{SUM}".encode()
        out = self.carat(*DEMO, "-p", NAME, "-cnv", stdin=lines)[0]
        self.assertRegex(out, r"^.*\nYour name is Marisol.\n.*68.\n$")
        self.assertIn("not UTF-8", self.refused(*DEMO, "-cnv", stdin=b"caf\xe9\n"))


class SessionTest(ConversationTest):
    def assert_cached(self, output, least):
        self.assertGreaterEqual(int(re.search(r"(\d+) cached", output)[1]), least)

    def test_single_answers_make_one_conversation(self):
        self.write("empty", b"")
        expected = self.answers("one", "two", flags=("-sys", "Be brief."))
        for name in ("new", "empty"):
            first, err = self.carat(
                *chat("-n", 12, "-sys", "Be brief.", "--session", name, "-p", "one")
            )
            second, resumed = self.carat(*chat("-n", 12, "--session", name, "-p", "two"))
            self.assertEqual(first + second, expected)
            self.assert_cached(resumed, prompt_size(err) - 5)

    def test_a_kill_loses_no_answer(self):
        terminal = self.open(*DEMO, "--session", "saved")
        terminal.enter(NAME)
        terminal.process.kill()
        terminal = Terminal(self, *DEMO, "--session", "saved")
        self.assertIn("conversation of 1 turn.", terminal.prompt())
        self.assertIn("Your name is Marisol", terminal.enter(QUESTION))
        terminal.enter("/clear")
        self.assertNotIn("Marisol", self.carat(*DEMO, "--session", "saved", "-p", QUESTION)[0])

    def test_the_flag_replaces_the_saved_system_prompt(self):
        self.answers("/system Be brief.", flags=("--session", "saved"))
        found = self.answer("hi", "--session", "saved", "-sys", "Be kind.")
        self.assertEqual(found, self.answer("hi", "-sys", "Be kind."))

    def test_save_and_load(self):
        terminal = self.open(*DEMO)
        terminal.enter(NAME)
        self.assertIn("Saved to my chat", terminal.enter("/save my chat"))
        self.assertIn("Saved to my chat", terminal.enter("/save"))
        terminal = self.open(*DEMO)
        terminal.enter(SUM)
        self.assertIn("of 1 turn", terminal.enter(f"/load my{TAB}"))
        self.assertRegex(terminal.enter(QUESTION), "(?s)Your name is Marisol.*cached")

    def test_save_alone_follows_a_load(self):
        self.carat(*DEMO, "-p", SUM, "--session", "other")
        self.carat(*DEMO, "-cnv", stdin=f"{NAME}\n/save first\n/load other\n/save\n".encode())
        self.assertIn(NAME.encode(), (self.folder / "first").read_bytes())

    def test_another_file_is_replaced_only_when_asked(self):
        notes = self.write("notes", b"my notes")
        terminal = self.open(*chat())
        terminal.enter("/save notes", then=REPLACE)
        self.assertIn("left as it is", terminal.enter(""))
        self.assertEqual(notes.read_bytes(), b"my notes")
        terminal.enter("/save notes", then=REPLACE)
        self.assertIn("Saved", terminal.enter("y"))

    def test_a_damaged_history_is_an_error_and_the_file_is_left_alone(self):
        self.answer(NAME, "--session", "good")
        good = (self.folder / "good").read_bytes()
        terminal = self.open(*chat("-n", 2))
        held = prompt_size(terminal.enter("hi"))
        for data in (good.replace(b"Marisol", b"Marisa!"), good[:70], b"my notes"):
            path = self.write("damaged", data)
            self.assertIn("damaged", self.refused(*chat("--session", path, "-p", "hi")))
            self.assertIn("carat: damaged", terminal.enter("/load damaged"))
            self.assertEqual(path.read_bytes(), data)
        self.assertEqual(prompt_size(terminal.enter("/regen")), held)

    def test_another_models_session_is_computed_again(self):
        self.carat(*chat("-n", 1, "-p", NAME, "--session", "saved"))
        out, err = self.carat(*DEMO, "--session", "saved", "-p", SUM)
        self.assertIn("68", out)
        self.assertRegex(err, "carat: .*saved.*model")

    def test_a_failure_to_save_is_reported_and_ends_no_conversation(self):
        self.assertIn("no such folder", self.refused(*chat("--session", "absent/a", "-p", "hi")))
        (self.folder / "gone").mkdir()
        terminal = self.open(*DEMO, "--session", "gone/saved")
        (self.folder / "gone").rmdir()
        self.assertIn("was not saved", terminal.enter(NAME))
        terminal.type("/save elsewhere" + ENTER)
        terminal.expect("Saved")
        self.assertIn("Marisol", self.carat(*DEMO, "--session", "elsewhere", "-p", QUESTION)[0])

    def test_images_are_saved_too(self):
        seeing = ("--mmproj", mmproj(), "--image-tokens", 70)
        expected = self.answers("one", "two", flags=(*seeing, "--image", FIRST))
        first = self.answer("one", *seeing, "--image", FIRST, "--session", "saved")
        self.assertIn("mmproj", self.refused(*chat("--session", "saved", "-p", "two")))
        self.assertEqual(first + self.answer("two", *seeing, "--session", "saved"), expected)
