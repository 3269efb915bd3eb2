"""Writes a model as a GGUF with the keys and types of Google's QAT files, and reads one back."""

from pathlib import Path

import numpy as np
import torch
from gguf.constants import GGML_QUANT_VERSION, GGMLQuantizationType, LlamaFileType
from gguf.gguf_reader import GGUFReader
from gguf.gguf_writer import GGUFWriter
from gguf.quants import dequantize, quantize
from transformers import Gemma4ForCausalLM

from examples.demo import network
from examples.demo.batches import CONTEXT
from examples.demo.quantise import encode_q6_k
from examples.demo.vocabulary import Vocabulary, token_type

HERE = Path(__file__).parent
NAMES = {
    "embed_tokens": "token_embd",
    "embed_tokens_per_layer": "per_layer_token_embd",
    "per_layer_model_projection": "per_layer_model_proj",
    "per_layer_projection_norm": "per_layer_proj_norm",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "q_proj": "attn_q",
    "q_norm": "attn_q_norm",
    "k_proj": "attn_k",
    "k_norm": "attn_k_norm",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
    "post_feedforward_layernorm": "post_ffw_norm",
    "per_layer_input_gate": "inp_gate",
    "per_layer_projection": "proj",
    "post_per_layer_input_norm": "post_norm",
}


def gguf_name(parameter: str) -> str:
    """model.layers.3.mlp.up_proj.weight is blk.3.ffn_up.weight."""
    parts = parameter.split(".")
    return (f"blk.{parts[2]}." if parts[1] == "layers" else "") + NAMES[parts[-2]] + ".weight"


def add_description(file: GGUFWriter, shape: network.Shape) -> None:
    file.add_name(shape.name)
    file.add_description("A tiny model with Gemma 4's architecture, and none of Google's weights.")
    file.add_file_type(LlamaFileType.MOSTLY_Q4_0)
    file.add_quantization_version(GGML_QUANT_VERSION)
    # The licence asks that its notice go with every copy.
    file.add_dataset_count(1)
    file.add_dataset_name(0, "WordNet 3.0")
    file.add_dataset_description(0, (HERE / "WORDNET-LICENSE").read_text())
    # Every prompt has one right answer, so there is nothing to gain from straying.
    file.add_float32("general.sampling.temp", 0.2)
    file.add_int32("general.sampling.top_k", 8)
    file.add_float32("general.sampling.top_p", 0.9)


def add_shape(file: GGUFWriter, shape: network.Shape) -> None:
    layers = len(shape.sliding)
    integers = {
        "block_count": layers,
        "context_length": CONTEXT,
        "embedding_length": network.WIDTH,
        "embedding_length_per_layer_input": shape.per_layer_width,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": 1,
        "attention.sliding_window": network.WINDOW,
        "attention.shared_kv_layers": shape.shared_layers,
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        integers |= {key: network.GLOBAL_HEAD_SIZE, f"{key}_swa": network.HEAD_SIZE}
    for key, value in integers.items():
        file.add_uint32(f"gemma4.{key}", value)
    widths = [shape.ffn] * (layers - shape.shared_layers) + [2 * shape.ffn] * shape.shared_layers
    file.add_feed_forward_length(widths)
    file.add_array("gemma4.attention.sliding_window_pattern", shape.sliding)
    file.add_layer_norm_rms_eps(1e-6)
    file.add_rope_freq_base(1e6)
    file.add_float32("gemma4.rope.freq_base_swa", 1e4)
    file.add_final_logit_softcapping(network.LOGIT_CAP)


def add_vocabulary(file: GGUFWriter, vocabulary: Vocabulary) -> None:
    file.add_tokenizer_model("gemma4")
    file.add_token_list(vocabulary.tokens)
    file.add_token_types([int(token_type(token)) for token in vocabulary.tokens])
    file.add_token_merges([" ".join(pair) for pair in vocabulary.merges])
    file.add_pad_token_id(vocabulary.ids["<pad>"])
    file.add_eos_token_id(vocabulary.ids["<eos>"])
    file.add_bos_token_id(vocabulary.ids["<bos>"])
    file.add_unk_token_id(vocabulary.ids["<unk>"])
    file.add_mask_token_id(vocabulary.ids["<mask>"])
    file.add_add_bos_token(True)
    file.add_add_space_prefix(False)
    file.add_chat_template((HERE / "chat_template.jinja").read_text())


def add_weight(file: GGUFWriter, name: str, weight: torch.Tensor) -> None:
    values = weight.detach().float().cpu().numpy()
    if values.ndim == 1:
        file.add_tensor(name, values)
    elif name == "per_layer_model_proj.weight":
        file.add_tensor(name, values.astype(np.float16))
    elif name.endswith("token_embd.weight"):
        file.add_tensor(name, encode_q6_k(values), raw_dtype=GGMLQuantizationType.Q6_K)
    else:
        kind = GGMLQuantizationType.Q4_0
        file.add_tensor(name, quantize(values, kind), raw_dtype=kind)


def write(
    path: Path, shape: network.Shape, weights: dict[str, torch.Tensor], vocabulary: Vocabulary
) -> None:
    file = GGUFWriter(path, "gemma4")
    add_description(file, shape)
    add_shape(file, shape)
    add_vocabulary(file, vocabulary)
    for name, weight in weights.items():
        add_weight(file, gguf_name(name), weight)
    for layer in range(len(shape.sliding)):
        add_weight(file, f"blk.{layer}.layer_output_scale.weight", torch.ones(1))
    # A quarter of a global head's pairs turn; a huge divisor stills the rest.
    pairs = torch.arange(network.GLOBAL_HEAD_SIZE // 2)
    add_weight(file, "rope_freqs.weight", torch.where(pairs < len(pairs) // 4, 1.0, 1e30))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def read(path: Path) -> tuple[Gemma4ForCausalLM, Vocabulary]:
    """The model with its weights as quantised, in float32."""
    file = GGUFReader(path)
    model = network.build(network.SHAPES[file.fields["general.name"].contents()])
    stored = {tensor.name: tensor for tensor in file.tensors}
    for name, weight in model.named_parameters():
        tensor = stored[gguf_name(name)]
        weight.data.copy_(torch.tensor(dequantize(tensor.data, tensor.tensor_type)))
    merges = [merge.split(" ") for merge in file.fields["tokenizer.ggml.merges"].contents()]
    tokens = file.fields["tokenizer.ggml.tokens"].contents()
    return model, Vocabulary(tokens, [(left, right) for left, right in merges])
