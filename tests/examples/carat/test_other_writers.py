"""Files that the gguf package and llama.cpp's tools wrote. An absent tool skips its tests."""

import importlib.util
import math
import shutil
import subprocess
import unittest
from array import array

from mock_hub import MockHub
from support import ProgramTest

HAS_GGUF = importlib.util.find_spec("gguf") is not None
HAS_LLAMA = all(map(shutil.which, ("llama-quantize", "llama-gguf-split")))
if HAS_GGUF:
    import gguf

TOKENS = 2048
POSITIONS = 40


def copy(source, target, retype=None, **options):
    """Writes a model again with the gguf package. `retype` gives a matrix's new type."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, "gemma4", **options)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors:
        data, kind = tensor.data, tensor.tensor_type
        if retype and len(tensor.shape) > 1 and "ffn_gate_inp" not in tensor.name:
            data, kind = gguf.quantize(gguf.dequantize(data, kind), retype), retype
        writer.add_tensor(tensor.name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


class ModelTest(ProgramTest):
    def twin(self, shape, types):
        path = self.folder / f"{shape}.{types}.gguf"
        self.carat("synth", shape, path, "--types", types)
        return path

    def logits(self, model, flag="-m"):
        ids = self.write("ids", " ".join(str(2 + 47 * i) for i in range(POSITIONS)).encode())
        out = self.folder / "logits"
        self.carat("logits", flag, model, "--ids", ids, "--out", out, "--device", "cpu", "-t", 1)
        return array("f", out.read_bytes())

    def assert_same(self, model, expected, flag="-m"):
        self.assertTrue(self.logits(model, flag) == expected)

    def assert_runs_as_its_weights(self, model):
        """The two differ only in that quantised weights meet rounded activations. The median row is
        judged, since that rounding may swap an expert in some."""
        widened = copy(model, self.folder / "wide.gguf", gguf.GGMLQuantizationType.F32)
        found, expected = self.logits(model), self.logits(widened)
        rows = [slice(start, start + TOKENS) for start in range(0, len(expected), TOKENS)]
        errors = sorted(math.dist(found[r], expected[r]) / math.hypot(*expected[r]) for r in rows)
        self.assertLess(errors[POSITIONS // 2], 0.05)


@unittest.skipUnless(HAS_GGUF, "needs the gguf package")
class PythonPackageTest(ModelTest):
    def test_its_quantisations_run(self):
        twin = self.twin("tiny-moe", "F32")
        for name in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "BF16"):
            with self.subTest(name):
                kind = gguf.GGMLQuantizationType[name]
                self.assert_runs_as_its_weights(copy(twin, self.folder / "small.gguf", kind))

    def test_its_shards_are_the_single_file_also_from_the_hub(self):
        twin = self.twin("tiny-e", "Q4_K_M")
        expected = self.logits(twin)
        copy(twin, self.folder / "m-Q4_K_M.gguf", split_max_tensors=40, small_first_shard=True)
        shards = sorted(self.folder.glob("m-Q4_K_M-*"))
        self.assertEqual(len(shards), 4)
        self.assert_same(shards[0], expected)

        hub = MockHub()
        self.addCleanup(hub.close)
        hub.files = {f"Q4_K_M/{shard.name}": shard.read_bytes() for shard in shards}
        del self.environment["HF_HUB_OFFLINE"]
        self.environment["HF_ENDPOINT"] = hub.site.url
        self.assert_same("owner/name", expected, "-hf")

        shards[2].unlink()
        self.assertIn(f"missing: {shards[2]}", self.refused("chat", "-m", shards[0], "-p", "Hi"))


@unittest.skipUnless(HAS_GGUF and HAS_LLAMA, "needs llama-quantize and llama-gguf-split")
class LlamaCppTest(ModelTest):
    def tool(self, *arguments):
        subprocess.run(list(map(str, arguments)), check=True, capture_output=True)

    def test_its_mixes_run(self):
        quantised = self.folder / "quantised.gguf"
        for shape in ("tiny-e", "tiny-moe"):
            twin = self.twin(shape, "F32")
            mixes = "TQ2_0 Q2_K IQ3_S Q3_K_M IQ4_XS IQ4_NL MXFP4_MOE Q4_1 Q4_K_M Q5_K_M Q6_K"
            for mix in mixes.split():
                with self.subTest(shape=shape, mix=mix):
                    self.tool("llama-quantize", twin, quantised, mix, 1)
                    self.assert_runs_as_its_weights(quantised)

    def test_an_unsupported_type_is_refused_with_advice(self):
        quantised = self.folder / "quantised.gguf"
        self.tool("llama-quantize", self.twin("tiny-dense", "F32"), quantised, "TQ1_0", 1)
        message = self.refused("chat", "-m", quantised, "-p", "Hi", "--device", "cpu")
        self.assertRegex(message, r"tensor 'blk\.0\.attn_q\.weight'.* TQ1_0; use .*Q4_K_M")

    def test_its_shards_are_the_single_file_and_so_is_their_merge(self):
        twin = self.twin("tiny-moe", "qat")
        expected = self.logits(twin)
        self.tool("llama-gguf-split", "--split-max-tensors", 30, twin, self.folder / "m")
        shards = sorted(self.folder.glob("m-*"))
        self.assertGreater(len(shards), 2)
        self.tool("llama-gguf-split", "--merge", shards[0], self.folder / "merged.gguf")
        for model in (shards[0], shards[-1], self.folder / "merged.gguf"):
            self.assert_same(model, expected)
