"""Drives the program through a pseudo-terminal, as a person at a keyboard would."""

import fcntl
import os
import re
import select
import termios
import time

from support import TIMEOUT

UP, LEFT, CTRL_C, CTRL_D, ENTER = "\x1b[A", "\x1b[D", "\x03", "\x04", "\r"
PASTE_MARKS_ON, PASTE_MARKS_OFF = "\x1b[?2004h", "\x1b[?2004l"


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


class Terminal:
    def __init__(self, test, *arguments, **streams):
        self.keyboard, self.device = os.openpty()
        test.addCleanup(os.close, self.keyboard)
        test.addCleanup(os.close, self.device)
        termios.tcsetwinsize(self.device, (24, 80))
        os.set_blocking(self.keyboard, False)
        self.process = test.start(
            *arguments,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.device) | streams,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(self.device, termios.TIOCSCTTY, 0),
        )
        self.unsent = b""
        self.unread = b""

    def type(self, keys):
        """The keys are sent while output is awaited, so that neither side can block the other."""
        self.unsent += keys.encode()

    def expect(self, pattern):
        """Returns the output up to the end of the next match, with plain line ends."""
        deadline = time.monotonic() + TIMEOUT
        while not (match := re.search(pattern.encode(), self.unread)):
            if time.monotonic() > deadline:
                raise AssertionError(f"no {pattern!r} in {self.unread[-2000:]!r}")
            self.exchange()
        seen, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return seen.decode().replace("\r\n", "\n")

    def exchange(self):
        writers = [self.keyboard] if self.unsent else []
        readable, writable, _ = select.select([self.keyboard], writers, [], 0.01)
        if writable:
            self.unsent = self.unsent[os.write(self.keyboard, self.unsent) :]
        if readable:
            self.unread += os.read(self.keyboard, 1 << 16)

    def is_editing(self):
        return not termios.tcgetattr(self.device)[3] & termios.ICANON

    def prompt(self, text="> "):
        """Returns the output up to the next prompt, once the editor is taking keys."""
        seen = self.expect(r"(?<!\r)" + re.escape(PASTE_MARKS_ON + text))  # CR begins a redraw
        while not self.is_editing() and self.process.poll() is None:
            self.exchange()
        return seen.removesuffix(PASTE_MARKS_ON + text)

    def enter(self, keys, then="> "):
        self.type(keys + ENTER)
        return self.prompt(then)

    def leave(self, keys):
        """Returns the exit code."""
        self.type(keys)
        self.expect(re.escape(PASTE_MARKS_OFF))
        return self.process.wait(TIMEOUT)
