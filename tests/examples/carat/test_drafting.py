"""Drafting in `carat chat` and `carat inspect`. It changes the statistics and never the answer."""

import re

from support import ProgramTest, twin

DEMO = ("-m", "demo", "-t", 1, "--device", "cpu")
REPEAT = "Repeat after me: the cat sat on the mat and the dog sat on the log"


class DraftingTest(ProgramTest):
    def answer(self, *flags):
        """Returns it with the numbers of tokens accepted and drafted."""
        out, err = self.carat("chat", *DEMO, "-n", 60, "-p", REPEAT, *flags)
        counts = re.search(r"(\d+) of (\d+) drafted accepted", err)
        return out, *(map(int, counts.groups()) if counts else (0, 0))

    def test_every_source_and_length_gives_the_same_answer(self):
        for sampling in (("--temp", 0), ("--temp", 1.5, "-s", 7)):
            plain, _, drafted = self.answer(*sampling, "--draft", "off")
            self.assertEqual(drafted, 0)
            self.assertEqual(self.answer(*sampling)[0], plain)
            for flags in (
                ("--draft", 3),
                ("-md", "demo", "--draft", 1),
                ("-md", "demo", "--draft", 7),
            ):
                out, accepted, drafted = self.answer(*sampling, *flags)
                self.assertEqual(out, plain)
                self.assertTrue(0 < accepted <= drafted, flags)

    def test_a_named_drafter_that_does_not_fit_is_a_failure(self):
        for drafter in ("absent.gguf", twin()):
            self.assertIn(str(drafter), self.refused("chat", *DEMO, "-md", drafter, "-p", "Hi"))
        self.answer("-md", "absent.gguf", "--draft", "off")

    def test_inspect_counts_a_smaller_model(self):
        inspect = ("inspect", "-m", twin("tiny-dense"), "--device", "cpu")
        self.assertRegex(self.carat(*inspect, "-md", twin())[0], r"\n  drafter +[\d.]+ .iB")
        self.assertNotIn("drafter", self.carat(*inspect)[0])
