"""transformers' Gemma4ForCausalLM, with quicker norms and with attention over packed rows."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, Gemma4ForCausalLM, Gemma4TextConfig
from transformers.models.gemma4.modeling_gemma4 import Gemma4RMSNorm

from examples.demo import vocabulary
from examples.demo.batches import CONTEXT

WIDTH = 256  # the least that a row of Q6_K can hold
WINDOW = 128
HEAD_SIZE, GLOBAL_HEAD_SIZE = 256, 512
LOGIT_CAP = 30.0


@dataclass(frozen=True)
class Shape:
    name: str
    sliding: tuple[bool, ...]  # for each layer
    heads: int
    ffn: int
    shared_layers: int = 0  # which also have twice the FFN
    per_layer_width: int = 0


DEMO = Shape("carat-demo", (True, True, False, True, True, False, True, False), 4, 1024, 2, 64)
DRAFT = Shape("carat-demo-draft", (True, True, False), heads=2, ffn=512)
SHAPES = {shape.name: shape for shape in (DEMO, DRAFT)}


class FusedNorm(Gemma4RMSNorm):
    """One kernel in place of eight."""

    def forward(self, hidden_states: Tensor) -> Tensor:
        weight = self.weight if self.with_scale else None
        return functional.rms_norm(hidden_states, hidden_states.shape[-1:], weight, self.eps)


def with_previous_block(rows: Tensor) -> Tensor:
    """[rows, blocks, size, ...] to [rows, blocks, 2 * size, ...]. The first block gets the last."""
    return torch.cat([rows.roll(1, dims=1), rows], dim=2)


def packed_mask(positions: Tensor, block: int, dtype: torch.dtype) -> Tensor:
    """[rows, blocks, queries, 1, keys]. A query sees at most `block` keys, all of its example."""
    queries = torch.arange(positions.shape[1], device=positions.device).view(1, -1, block)
    keys = with_previous_block(queries) if block < positions.shape[1] else queries
    distance = queries[..., None] - keys[..., None, :]
    reach = positions.view(len(positions), -1, block, 1).clamp(max=block - 1)
    hidden = (distance < 0) | (distance > reach)
    return torch.zeros_like(hidden, dtype=dtype).masked_fill(hidden, -torch.inf).unsqueeze(3)


def packed_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **_: object
) -> tuple[Tensor, None]:
    """For one KV head, as two plain products: flash attention stops at heads of 256."""
    rows, heads, length, size = query.shape
    blocks, block = mask.shape[1:3]
    key, value = (x.reshape(rows, blocks, block, size) for x in (key, value))
    if blocks > 1:
        key, value = with_previous_block(key), with_previous_block(value)
    scores = query.transpose(1, 2).reshape(rows, blocks, block * heads, size) @ key.mT
    weights = (scores.view(rows, blocks, block, heads, -1) + mask).softmax(-1)
    return (weights.flatten(2, 3) @ value).view(rows, length, heads, size), None


def configure(shape: Shape) -> Gemma4TextConfig:
    AttentionInterface.register("packed", packed_attention)
    return Gemma4TextConfig.from_dict(
        {
            "vocab_size": vocabulary.SIZE,
            "vocab_size_per_layer_input": vocabulary.SIZE,
            "max_position_embeddings": CONTEXT,
            "hidden_size": WIDTH,
            "hidden_size_per_layer_input": shape.per_layer_width,
            "intermediate_size": shape.ffn,
            "use_double_wide_mlp": shape.shared_layers > 0,
            "num_hidden_layers": len(shape.sliding),
            "num_kv_shared_layers": shape.shared_layers,
            "layer_types": ["sliding_attention" if s else "full_attention" for s in shape.sliding],
            "sliding_window": WINDOW,
            "num_attention_heads": shape.heads,
            "num_key_value_heads": 1,
            "head_dim": HEAD_SIZE,
            "global_head_dim": GLOBAL_HEAD_SIZE,
            "final_logit_softcapping": LOGIT_CAP,
            "attn_implementation": "packed",
        }
    )


def build(shape: Shape) -> Gemma4ForCausalLM:
    model = Gemma4ForCausalLM(configure(shape))
    for module in model.modules():
        if isinstance(module, Gemma4RMSNorm):
            module.__class__ = FusedNorm
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
        elif "q_norm" in name or "k_norm" in name:  # Gemma 4 does not scale scores; these must
            nn.init.constant_(weight, len(weight) ** -0.25)
        elif ".post_" in name:  # so that the branches together start no larger than the embedding
            nn.init.constant_(weight, (3 * len(shape.sliding)) ** -0.5)
    return model


def logits(model: Gemma4ForCausalLM, batch: Tensor) -> Tensor:
    tokens, positions = batch[0], batch[1]
    masks = {
        "sliding_attention": packed_mask(positions, WINDOW, model.dtype),
        "full_attention": packed_mask(positions, CONTEXT, model.dtype),
    }
    output: Tensor = model(tokens, masks, positions, use_cache=False).logits
    return output
