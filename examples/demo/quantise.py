"""What the gguf package lacks: Q4_0's rounding in PyTorch, and an encoder for Q6_K."""

import numpy as np
import torch
from numpy.typing import NDArray


def round_to_q4_0(weights: torch.Tensor) -> torch.Tensor:
    """The values that Q4_0 would store: in each 32, the largest is -8 steps."""
    blocks = weights.reshape(-1, 32)
    step = blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -8
    levels = (blocks / step).nan_to_num().round().clamp(-8, 7)
    return (levels * step.half()).view_as(weights)


def divide(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.float32]:
    """Rounded to the nearest integer, and 0 where b is."""
    return np.rint(a / np.where(b == 0, np.inf, b)).astype(np.float32)


def encode_q6_k(weights: NDArray[np.float32]) -> NDArray[np.uint8]:
    """A block holds 256 weights, each d * scale * (level - 32), with a scale for every 16.

        | low 4 bits: 128 bytes | high 2 bits: 64 bytes | 16 scales: i8 | d: f16 |

    Within each half of a block, a low byte i has levels i and i + 64, and a high byte i has levels
    i, i + 32, i + 64 and i + 96, from its lowest bits up.
    """
    groups = weights.reshape(-1, 16, 16)
    steps = np.abs(groups).max(2) / 31
    d = (steps.max(1, keepdims=True) / 127).astype(np.float16)
    scales = divide(steps, d.astype(np.float32)).clip(0, 127)
    levels = (divide(groups, (scales * d)[..., None]).clip(-32, 31) + 32).astype(np.uint8)

    low = (levels & 15).reshape(-1, 2, 2, 64) << np.array([[0], [4]], np.uint8)
    high = (levels >> 4).reshape(-1, 2, 4, 32) << np.array([[0], [2], [4], [6]], np.uint8)
    bits = [part.sum(2, dtype=np.uint8).reshape(len(groups), -1) for part in (low, high)]
    blocks = np.concatenate([*bits, scales.astype(np.uint8), d.view(np.uint8)], axis=1)
    return blocks.reshape(len(weights), -1)
