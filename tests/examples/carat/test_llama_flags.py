"""Command lines that were written for llama.cpp."""

import json
import re

from mock_hub import MockHub
from server import Server
from support import ProgramTest, twin

SUM = "What is 23 + 45?"
PASTED = [
    "-ngl 99 -c 131072 -fa on -ctk q8_0 -ctv q8_0 -b 256 -ub 256 --temp 0.2 --top-p 0.95",
    "-ngl all -fa --jinja --no-mmap --mlock -ncmoe 12 -t -1 -np -1 --reasoning-format deepseek",
    "--spec-type draft-mtp --spec-draft-n-max 4 --no-mmproj --parallel 1 -dev none --offline",
    "--mmproj-auto --image-max-tokens 1024 --no-mmproj-offload --reasoning-budget 0 -rea off",
    '--chat-template-kwargs {"enable_thinking":true} -ot .ffn_.*_exps.=CPU --dry-multiplier 0.0',
    "--top_k 20 --flash-attn=on --ctx_size=512 --draft-max 16 --mirostat 0 -sm none -mg 0 -n -2",
]


class LlamaFlagsTest(ProgramTest):
    def chat(self, flags, *more):
        command = "chat", "-m", "demo", "-t", 1, "--device", "cpu", "--temp", 0, "-p", SUM
        return self.carat(*command, *flags.split(), *more)

    def test_pasted_commands_start(self):
        for flags in PASTED:
            with self.subTest(flags):
                self.assertIn("68", self.chat(flags)[0])
                server = self.start("serve", "-m", "demo", "--port", 0, *flags.split())
                self.assertTrue(any(b"serving" in line for line in server.stderr))
                server.kill()

    def test_what_changes_nothing_gets_one_line(self):
        err = self.chat("--jinja -fa on -c 512 --no-warmup -fa")[1]
        self.assertEqual(
            re.findall("carat: .*", err),
            ["carat: these flags change nothing here: --jinja -fa --no-warmup -fa"],
        )

    def test_the_rest_are_refused_by_their_own_names(self):
        for flags, fault in [
            ("-hff x", "--hf-file requires --hf-repo"),
            ("-hfx", "-hfx: this command has no such flag"),
            ("-cl", "-cl: "),
            ("-sp", "-sp: "),
            ("-ag", "-ag: "),
            ("-mu URL", "-mu: carat downloads only"),
            ("-pg 1,2", "-pg: "),
            ("--lora a.gguf", "--lora: "),
            ("-ot blk.1=CPU", "-ot: "),
            ("--mirostat 2", '--mirostat: expected 0, found "2"'),
            ("--reasoning maybe", "--reasoning: expected on or"),
            ("--reasoning-format none", "--reasoning-format: expected auto or deepseek"),
            ("--spec-type draft-eagle3", "--spec-type: "),
            ("--jinja=1", "--jinja: expected no value"),
            ("-ctk", "-ctk: expected a value"),
            ("--api-key-file keys", "--api-key-file: "),
        ]:
            for command in ("chat", "serve"):
                with self.subTest(flags, command=command):
                    self.assertIn(fault, self.refused(command, *flags.split(), code=2))
        self.assertIn("-sys: ", self.refused("bench", "-sys", "a", code=2))

    def test_thinking_follows_the_last_flag_and_its_budget(self):
        def thought(*flags):
            found = re.search(r"(?s)\[thought\]\n(.*)\n\[end", self.chat("", *flags)[1])
            return found[1] if found else ""

        whole = thought("--reasoning", "off", "-rea", "on")
        self.assertIn("3 + 5", whole)
        self.assertEqual(thought("--chat-template-kwargs", '{ "enable_thinking": true }'), whole)
        self.assertEqual(thought("--think", "--reasoning", "off"), "")
        self.assertEqual(thought("--think", "--reasoning-budget", 0), "")
        self.assertEqual(thought("--reasoning-effort", "low"), whole)
        self.assertEqual(thought("--think", "--reasoning-effort", "minimal"), "")  # as in a request
        cut = thought("--think", "--reasoning-budget", 3)
        self.assertTrue(cut and cut != whole and whole.startswith(cut), cut)

    def test_a_repeated_flag_takes_its_last_value_and_short_ones_may_be_joined(self):
        self.assertIn("answer 3 tokens", self.chat("-n 1 --n-predict 2 -n3")[1])
        self.assertIn("95", self.chat("-mdemo -t1 -c512 -s-1", "-pWhat is 76 + 19?")[0])

    def test_the_chat_page_can_be_turned_off(self):
        for flags, status in (("--no-webui", 404), ("--no-ui", 404), ("--no-webui --ui", 200)):
            with self.subTest(flags), Server("demo", *flags.split()) as server:
                self.assertEqual(server.fetch("/").status, status)
                self.assertEqual(server.fetch("/v1/models").status, 200)

    def test_a_context_above_the_models_is_lowered(self):
        notice = "using a context of 1024 tokens, the most that the model takes, not 99999"
        text = self.write("text", b"7" * 2100)
        for command in (
            ["chat", "-p", SUM],
            ["inspect"],
            ["bench", "-p", 2, "-n", 0, "-r", 1],
            ["perplexity", "-f", text, "--chunks", 1, "-fa", "on", "-ub", 64, "--seed", 1],
        ):
            with self.subTest(command):
                self.assertIn(notice, self.carat(*command, "-m", "demo", "-t", 1, "-c", 99999)[1])

    def test_the_smaller_of_the_two_batch_sizes_holds(self):
        def plan(flags):
            return self.carat("inspect", "-m", twin(), "--device", "cpu", *flags.split())[0]

        self.assertNotEqual(plan("-b 32"), plan("-b 256"))
        for flags in ("-ub 32", "-ub 32 -b 256", "-b 32 -ub 256"):
            self.assertEqual(plan(flags), plan("-b 32"))

    def test_llama_bench_commands_run(self):
        flags = "-ngl 99 -fa 1 -mmp 0 -nkvo 0 -nopo 1 -b 64 -ub 8,16 -p 4 -p 6 -n 0 -r 1 -o json"
        out = self.carat("bench", "-m", twin(), "-t", 1, "-dev", "none", *flags.split())[0]
        tests = [(test["n_batch"], test["n_prompt"]) for test in json.loads(out)]
        self.assertEqual(tests, [(8, 4), (8, 6), (16, 4), (16, 6)])

    def test_the_flags_for_hugging_face_reach_the_hub(self):
        hub = MockHub()
        self.addCleanup(hub.close)
        hub.files = {"a-Q4_0.gguf": b"", "b-Q8_0.gguf": twin().read_bytes()}
        del self.environment["HF_HUB_OFFLINE"]
        self.environment["HF_ENDPOINT"] = hub.site.url
        command = "tokenize", "-p", "hi", "-hff", "b-Q8_0.gguf", "-hfr", "owner/name:Q4_0"
        self.assertIn("not in the cache", self.refused(*command, "--offline"))
        self.assertEqual(hub.site.requests, [])
        ids = self.carat(*command, "-hft", "hf_abc")[0]
        self.assertEqual(ids, self.carat("tokenize", "-p", "hi", "-m", twin())[0])
        self.assertEqual(hub.site.requests[0].headers["Authorization"], "Bearer hf_abc")
