"""The chat page in headless Chromium, which `./run test --full` runs.

If CARAT_SCREENSHOTS names a folder, pictures of the page are saved there.
"""

import base64
import json
import os
import re
import shutil
import unittest
from pathlib import Path

from playwright.sync_api import expect, sync_playwright
from server import Server, user
from support import CLIPS, TIMEOUT, mmproj, twin
from test_audio import TONE, noise, samples_of, wav
from test_chat import ENDLESS, SUM
from test_images import FIRST, SECOND

PHONE = {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True}
END = 'data: {"choices":[{"delta":{},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
CODE = "def fib(n):\n\treturn n if n < 2 else fib(n - 1) + fib(n - 2)  # <b>slow</b>, but short"
RICH = f"""## Fibonacci numbers

Each is the **sum** of the two before it, so `fib(10)` is *55*.

1. Start with 0 and 1.
2. Add the last two.
   - Repeat as often as needed.

```python
{CODE}
```

| n | fib(n) |
|---|--:|
| 10 | 55 |
| 20 | 6,765 |

> See [the sequence](https://example.invalid/fibonacci) for more."""


def setUpModule():
    global browser, demo
    expect.set_options(timeout=1000 * TIMEOUT)
    playwright = unittest.enterModuleContext(sync_playwright())
    # No name resolves, so the browser can reach nothing but these tests' servers.
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rules])
    unittest.addModuleCleanup(browser.close)
    demo = unittest.enterModuleContext(Server("demo", "--temp", 0))


def events(*texts, end=END):
    chunks = [{"choices": [{"delta": {"content": text}}]} for text in texts]
    return "".join(f": keep-alive\n\ndata: {json.dumps(chunk)}\n\n" for chunk in chunks) + end


class Tab:
    def __init__(self, page):
        self.page = page
        self.box = page.locator("#composer textarea")
        self.answers = page.locator(".answer > .markdown")
        self.last = page.locator(".answer").last
        self.messages = page.locator(".bubble")
        self.chats = page.locator("#conversations a")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).last

    def wait(self):
        expect(self.button("Regenerate")).to_be_enabled()
        expect(self.page.locator("[aria-busy=true]")).to_have_count(0)

    def posted(self, action):
        """Returns the body of the request that the action makes."""
        with self.page.expect_request("**/chat/completions") as request:
            action()
        return request.value.post_data_json

    def begin(self, text):
        self.box.fill(text)
        return self.posted(self.button("Send").click)

    def ask(self, text):
        body = self.begin(text)
        self.wait()
        return body

    def script(self, body, status=200):
        """Answers the next request in the server's place."""
        self.page.route(
            "**/completions", lambda route: route.fulfill(status=status, body=body), times=1
        )

    def set(self, **settings):
        self.button("Settings").click()
        for name, value in settings.items():
            field = self.page.locator(f"#settings [name={name}]")
            is_menu = field.evaluate("field => field.tagName") == "SELECT"
            field.select_option(value) if is_menu else field.fill(value)
        self.button("Done").click()

    def shoot(self, name):
        if folder := os.environ.get("CARAT_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{name}.png"))


class BrowserTest(unittest.TestCase):
    def open(self, server=None, **options):
        """Opens the page in a new browser profile. Any exception in it fails the test."""
        self.url = f"http://127.0.0.1:{(server or demo).port}/"
        options = {"viewport": {"width": 960, "height": 640}} | options
        self.context = self.enterContext(browser.new_context(**options))
        self.context.grant_permissions(["clipboard-read", "clipboard-write"])
        self.context.set_default_timeout(1000 * TIMEOUT)
        faults = []
        self.context.on("weberror", lambda event: faults.append(event.error))
        self.context.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        self.addCleanup(self.assertEqual, faults, [])
        return self.new_tab(self.url)

    def new_tab(self, url):
        page = self.context.new_page()
        page.goto(url)
        return Tab(page)


class ChatTest(BrowserTest):
    def test_a_conversation_with_thoughts_and_speeds(self):
        tab = self.open()
        expect(tab.page.locator("#model")).to_have_text("carat-demo")
        tab.shoot("empty")
        tab.ask("My name is Marisol.")
        tab.ask("What is my name?")
        expect(tab.answers.last).to_contain_text("Marisol")
        tab.button("New chat").click()
        tab.set(reasoning_effort="high")
        self.assertEqual(tab.ask("What does umbrella mean?")["reasoning_effort"], "high")
        tab.ask(SUM)
        expect(tab.answers.last).to_contain_text("68")
        expect(tab.last).to_contain_text(re.compile(r"\d+ tokens · [\d,.]+ tokens/s"))
        thought = tab.last.locator("details .markdown")
        expect(thought).to_be_hidden()
        tab.last.get_by_text("Thoughts").click()
        expect(thought).to_contain_text(re.compile(r"\d"))
        tab.shoot("demo")

    def test_the_keyboard_is_enough_and_edits_keep_the_old_version(self):
        tab = self.open()
        keys = tab.page.keyboard
        expect(tab.box).to_be_focused()
        keys.type("Repeat: a")
        keys.press("Shift+Enter")
        keys.type("b")
        self.assertEqual(tab.posted(lambda: keys.press("Enter"))["messages"], user("Repeat: a\nb"))
        tab.wait()
        keys.press("ArrowUp")
        keys.press("Control+a")
        keys.type(SUM)
        self.assertEqual(tab.posted(lambda: keys.press("Enter"))["messages"], user(SUM))
        tab.wait()
        expect(tab.answers).to_have_text([re.compile("68")])
        tab.button("Previous version").press("Enter")
        expect(tab.messages).to_have_text(["Repeat: a\nb"])
        keys.press("Enter")
        expect(tab.messages).to_have_text([SUM])
        keys.press("Control+Shift+O")
        expect(tab.messages).to_have_count(0)
        expect(tab.box).to_be_focused()

    def test_regenerating_keeps_the_old_answer(self):
        tab = self.open()
        tab.script(events("first"))
        tab.ask(SUM)
        self.assertEqual(tab.posted(tab.button("Regenerate").click)["messages"], user(SUM))
        expect(tab.last).to_contain_text(re.compile("68.*2/2"))
        tab.button("Previous version").click()
        self.assertEqual(tab.ask("Go on")["messages"][1], {"role": "assistant", "content": "first"})

    def test_an_answer_streams_and_stops_and_survives_a_reload(self):
        server = self.enterContext(Server(twin(), "--temp", 0, *ENDLESS))
        tab = self.open(server)
        for stop in (tab.button("Stop").click, lambda: tab.box.press("Escape"), tab.page.reload):
            tab.begin("hello")
            expect(tab.answers.last).not_to_be_empty()
            server.wait_for(running=1)
            tab.page.wait_for_timeout(1000 if stop == tab.page.reload else 0)  # for a save
            stop()
            server.wait_for(running=0)
            expect(tab.last).to_contain_text(re.compile("Stopped|Unfinished|was lost"))
            expect(tab.answers.last).not_to_be_empty()

    def test_the_view_follows_an_answer_unless_the_reader_scrolls_up(self):
        tab = self.open(self.enterContext(Server(twin(), "--temp", 0, *ENDLESS)))
        tab.begin("\n" * 50 + "hello")
        expect(tab.answers).not_to_be_empty()
        expect(tab.last.locator("footer")).to_be_in_viewport()
        scroller = tab.page.locator("#scroller")
        scroller.evaluate("scroller => scroller.scrollTo(0, 100)")
        expect(tab.answers).not_to_have_text(tab.answers.text_content())
        expect(scroller).to_have_js_property("scrollTop", 100)

    def test_settings_are_kept_and_reach_the_server(self):
        tab = self.open()
        self.assertEqual(set(tab.ask(SUM)), {"messages", "stream", "stream_options"})
        tab.set(system="Be brief.", temperature="0", max_tokens="2", theme="dark")
        tab.page.reload()
        body = tab.ask(SUM)
        self.assertEqual(body["messages"][0], {"role": "system", "content": "Be brief."})
        self.assertEqual((body["temperature"], body["max_tokens"]), (0, 2))
        expect(tab.last).to_contain_text(re.compile("Cut off.* 2 tokens"))
        expect(tab.page.locator("html")).to_have_css("color-scheme", "dark")
        tab.button("Settings").click()
        tab.shoot("settings")

    def test_the_key_is_asked_for_until_it_is_right(self):
        tab = self.open(self.enterContext(Server("demo", "--temp", 0, "--api-key", "clé")))
        tab.button("Cancel").click()
        expect(tab.page.locator("#notice")).to_contain_text("API key")
        tab.begin(SUM)
        field = tab.page.locator("#key input")
        field.fill("wrong")
        field.press("Enter")
        expect(tab.page.get_by_text("did not accept")).to_be_visible()
        tab.shoot("key")
        field.fill(" clé ")
        field.press("Enter")
        expect(tab.answers).to_contain_text("68")
        tab.page.reload()
        expect(tab.page.locator("#model")).to_have_text("carat-demo")


class ErrorTest(BrowserTest):
    def test_a_refused_message_is_kept_and_spoils_no_later_one(self):
        tab = self.open()
        long = "many words " * 2000
        tab.ask(long)
        expect(tab.last).to_contain_text(re.compile("maximum context length.*new chat"))
        tab.shoot("error")
        self.assertEqual(tab.ask(SUM)["messages"], user(SUM))
        expect(tab.messages).to_have_text([long, SUM])

    def test_a_broken_stream_keeps_what_came(self):
        tab = self.open()
        for end, cause in (("", "was lost"), ('data: {"error":{"message":"<i>"}}\n\n', "<i>")):
            tab.script(events("half ", "an answer", end=end))
            tab.ask("hello")
            expect(tab.answers.last).to_have_text("half an answer")
            expect(tab.last.get_by_role("alert")).to_contain_text(cause)

    def test_a_message_can_be_sent_again_when_the_server_is_back(self):
        tab = self.open()
        tab.page.route("**/completions", lambda route: route.abort(), times=1)
        tab.ask(SUM)
        expect(tab.last).to_contain_text("cannot be reached")
        tab.script("<html>Bad gateway</html>", 502)
        tab.button("Regenerate").click()
        expect(tab.last).to_contain_text("status 502")
        tab.button("Regenerate").click()
        expect(tab.answers).to_contain_text("68")

    def test_the_page_works_and_warns_if_storage_is_forbidden(self):
        self.open().page.close()
        self.context.add_init_script("""
            for (const name of ["indexedDB", "localStorage", "sessionStorage"])
              Object.defineProperty(window, name, { get() { throw new Error("denied"); } });""")
        tab = self.new_tab(self.url)
        tab.set(max_tokens="50")
        self.assertEqual(tab.ask(SUM)["max_tokens"], 50)
        expect(tab.answers).to_contain_text("68")
        expect(tab.page.locator("#notice")).to_contain_text("cannot keep")


class StorageTest(BrowserTest):
    def test_conversations_and_drafts_survive_a_reload(self):
        tab = self.open()
        tab.ask(SUM)
        tab.box.fill("a draft")
        tab.button("Edit").click()
        tab.page.locator(".user textarea").fill("half an edit")
        tab.button("New chat").click()
        tab.box.fill("another draft")
        tab.page.reload()
        expect(tab.box).to_have_value("another draft")
        tab.chats.click()
        expect(tab.answers).to_contain_text("68")
        expect(tab.box).to_have_value("a draft")
        expect(tab.page.locator(".user textarea")).to_have_value("half an edit")

    def test_two_tabs_share_a_conversation_and_lose_nothing(self):
        first = self.open()
        first.ask("one")
        second = self.new_tab(first.page.url)
        second.ask("two")
        expect(first.messages).to_have_text(["one", "two"])

        self.context.add_init_script("BroadcastChannel.prototype.postMessage = () => {};")
        second.page.reload()
        second.ask("unheard")
        first.ask("three")
        first.page.reload()
        expect(first.messages).to_have_text(["one", "two", "three"])
        first.button("Previous version").click()
        expect(first.messages).to_have_text(["one", "two", "unheard"])

    def test_a_conversation_that_is_deleted_in_mid_answer_stays_deleted(self):
        server = self.enterContext(Server(twin(), "--temp", 0, *ENDLESS))
        first = self.open(server)
        first.begin("hello")
        first.box.fill("a draft")
        second = self.new_tab(self.url)
        second.page.on("dialog", lambda dialog: dialog.accept())
        second.button("Delete").click()
        expect(first.messages).to_have_count(0)
        server.wait_for(running=0)
        first.page.reload()
        expect(first.box).to_have_value("a draft")
        first.begin("again")
        expect(second.chats).to_have_text(["again"])


class AttachmentTest(BrowserTest):
    GIVE = """async (target, [kind, name, type, data]) => {
        const files = new DataTransfer();
        const bytes = Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0));
        files.items.add(new File([bytes], name, { type }));
        const init = { bubbles: true, cancelable: true, clipboardData: files, dataTransfer: files };
        target.dispatchEvent(new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, init));
    }"""

    def give(self, target, kind, data, name="image.png", media_type="image/png"):
        target.evaluate(self.GIVE, [kind, name, media_type, base64.b64encode(data).decode()])

    def test_images_are_pasted_dropped_or_chosen_and_are_kept(self):
        flags = ("--mmproj", mmproj(), "--image-tokens", 70, "-n", 4)
        tab = self.open(self.enterContext(Server(twin(), *flags)))
        waiting = tab.page.locator("#composer img")
        self.give(tab.box, "paste", FIRST.read_bytes())
        expect(waiting).to_have_count(1)
        self.give(tab.page.locator("main"), "drop", SECOND.read_bytes())
        expect(waiting).to_have_count(2)
        tab.page.locator("#composer input").set_input_files(FIRST)
        expect(waiting).to_have_count(3)
        self.give(tab.box, "drop", b"text", "notes.txt")
        expect(tab.page.locator("#notice")).to_contain_text("notes.txt is not an image")
        tab.shoot("images")
        tab.button("Remove image").click()
        tab.ask("Which?")
        tab.page.reload()
        expect(tab.page.locator(".user img")).to_have_count(2)
        *images, _ = tab.ask("And now?")["messages"][0]["content"]
        sent = [base64.b64decode(part["image_url"]["url"].partition(",")[2]) for part in images]
        self.assertEqual(sent, [FIRST.read_bytes(), SECOND.read_bytes()])
        expect(tab.last).to_contain_text("in context")

    def test_recordings_are_played_sent_after_the_text_and_kept(self):
        flags = ("--mmproj", mmproj(), "--image-tokens", 70, "-n", 4)
        tab = self.open(self.enterContext(Server(twin(), *flags)))
        tab.page.locator("#composer input").set_input_files([TONE, FIRST, CLIPS / "opus.ogg"])
        expect(tab.page.locator("#composer audio")).to_have_count(2)
        tab.shoot("audio")
        tab.button("Remove recording").click()
        tab.ask("")
        tab.page.reload()
        player = tab.page.locator(".user audio")
        expect(player).to_have_js_property("readyState", 4)
        self.assertAlmostEqual(player.evaluate("player => player.duration"), 1, delta=0.1)
        image, _, clip = tab.ask("And now?")["messages"][0]["content"]
        self.assertEqual(image["type"], "image_url")
        sent = base64.b64decode(clip["input_audio"]["data"].partition(",")[2])
        self.assertEqual(sent, TONE.read_bytes())
        expect(tab.last).to_contain_text("in context")

    def test_other_recordings_become_wav_or_are_refused(self):
        tab = self.open(self.enterContext(Server(twin(), "--mmproj", mmproj(), "-n", 4)))
        for data, complaint in [
            (b"", "memo.m4a is empty"),
            (b"text", "cannot read memo.m4a. Convert it with: ffmpeg"),
        ]:
            self.give(tab.box, "drop", data, "memo.m4a", "audio/mp4")
            expect(tab.page.locator("#notice")).to_contain_text(complaint)
        # The page goes by the type, and the browser's decoder by the content.
        self.give(tab.box, "paste", wav(noise(1), channels=2), "memo.m4a", "audio/mp4")
        expect(tab.page.locator("#composer audio")).to_have_count(1)
        _, clip = tab.ask("What?")["messages"][0]["content"]
        sent = samples_of(base64.b64decode(clip["input_audio"]["data"].partition(",")[2]))
        self.assertLessEqual(max(abs(a - b) for a, b in zip(sent, noise(1), strict=True)), 1)
        expect(tab.last).to_contain_text("in context")

    def test_a_large_image_is_scaled_down(self):
        tab = self.open()
        url = tab.page.evaluate("""Object.assign(document.createElement("canvas"),
            { width: 4000, height: 3000 }).toDataURL()""")
        self.give(tab.box, "paste", base64.b64decode(url.partition(",")[2]))
        expect(tab.page.locator("#composer img")).to_have_js_property("naturalWidth", 2000)


class MarkdownTest(BrowserTest):
    RENDER = """async (text) => {
        const { markdown } = await import("./page/markdown.js");
        const write = (node) => {
          if (!node.tagName) return node.data;
          const inner = [...node.childNodes].map(write).join("");
          if (node.matches("figcaption")) return "";
          if (node.matches("figure, div, thead, tbody, pre > code")) return inner;
          return `${node.localName}(${node.href ? node.href + " " : ""}${inner})`;
        };
        return markdown(text).map(write).join("");
    }"""

    def test_what_models_write(self):
        page = self.open().page
        for text, expected in {
            "# A\r\nb\nc\n\n---": "h1(A)p(b\nc)hr()",
            "***a*** **b *c*** *d **e** f* ~~g~~": (
                "p(em(strong(a)) strong(b em(c)) em(d strong(e) f) del(g))"
            ),
            "**Note:**x **粗体**字 _y_": "p(strong(Note:)x strong(粗体)字 em(y))",
            "a_b_c 2*3*4 5 * 6 ~7 *args, **kw": "p(a_b_c 2*3*4 5 * 6 ~7 *args, **kw)",
            r"`*a*` `` ` `` \*b\* &lt; `c": "p(code(*a*) code(`) *b* < `c)",
            r"$a_{1} \, b_{2}$ costs $5, **or** $6": r"p($a_{1} \, b_{2}$ costs $5, strong(or) $6)",
            "a:\n*   b\n    * c\n\n*   d\ne\n1. f": (
                "p(a:)ul(li(p(b)ul(li(p(c))))li(p(d\ne)))ol(li(p(f)))"
            ),
            "1. a\n  ```sh\n  b\n\n    c\n  ```\n2. d": "ol(li(p(a)pre(b\n\n  c))li(p(d)))",
            "````\n```\n\t*a*\n````\n```c\nopen": "pre(```\n\t*a*)pre(open)",
            "a\n\n    __b__": "p(a)pre(__b__)",
            "> a\n> > b": "blockquote(p(a)blockquote(p(b)))",
            "x\na | b\n-|-:\n| `c\\|d` | e<br>f |": (
                "p(x)table(tr(th(a)th(b))tr(td(code(c|d))td(ebr()f)))"
            ),
            "[*a*](https://a.invalid/b_(c)) (https://a.invalid/d_e).": (
                "p(a(https://a.invalid/b_(c) em(a)) (a(https://a.invalid/d_e https://a.invalid/d_e)).)"
            ),
        }.items():
            self.assertEqual(page.evaluate(self.RENDER, text), expected)

    def test_runs_of_marks_neither_hang_nor_overflow_the_stack(self):
        page = self.open().page
        units = ("> ", "- ", "*a ", "[", "[a](", "`", "`a``", "$", "\\(", "|", "http://(", "_*")
        for unit in units:
            self.assertIn("end", page.evaluate(self.RENDER, unit * 30_000 + "x* " * 99 + "\nend"))

    def test_an_answer_stays_text_and_fetches_nothing(self):
        tab = self.open()
        markup = f'<img src="{self.url}a.png"> <b>bold</b> [c](javascript:void(0)) [d](/metrics)'
        tab.script(events(markup, f"\n\n![e]({self.url}e.png)"))
        tab.ask("<b>mine</b>")
        expect(tab.answers.locator("p")).to_have_text([markup, "e"])
        expect(tab.page.locator("#transcript :is(img, b), #sidebar b")).to_have_count(0)
        links = tab.answers.locator("a").evaluate_all("links => links.map((link) => link.href)")
        self.assertEqual(links, [f"{self.url}a.png", f"{self.url}e.png"])

    def test_code_is_copied_exactly_with_or_without_tls(self):
        tab = self.open()
        tab.script(events(RICH))
        tab.ask("Explain")
        tab.page.evaluate("window.clipboard = navigator.clipboard")
        tab.button("Copy code").click()
        self.assertEqual(tab.page.evaluate("clipboard.readText()"), CODE)
        tab.page.evaluate("delete Navigator.prototype.clipboard")
        tab.button("Copy answer").click()
        self.assertEqual(tab.page.evaluate("clipboard.readText()"), RICH)


class LookTest(BrowserTest):
    def show(self, name, **options):
        tab = self.open(**options)
        tab.script(events(RICH))
        tab.ask("How do I compute Fibonacci numbers?")
        tab.shoot(name)
        return tab

    def test_the_colours_follow_the_system(self):
        for scheme, colour in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(25, 27, 29)")):
            tab = self.show(scheme, color_scheme=scheme, viewport={"width": 1100, "height": 860})
            expect(tab.page.locator("body")).to_have_css("background-color", colour)

    def test_a_phone_needs_no_sideways_scrolling(self):
        tab = self.show("phone", **PHONE)
        for part in ("html", "#scroller"):
            self.assertEqual(tab.page.locator(part).evaluate("part => part.scrollWidth"), 390)
        expect(tab.button("Send")).to_be_in_viewport()
        expect(tab.chats).to_be_hidden()
        tab.button("Show conversations").tap()
        tab.shoot("phone-menu")
        tab.chats.tap()
        expect(tab.chats).to_be_hidden()
