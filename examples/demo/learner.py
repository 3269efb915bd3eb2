"""One model's training step: Muon for the layers' matrices, AdamW for the rest."""

import torch
from torch import Tensor
from torch.nn import functional
from transformers import Gemma4ForCausalLM

from examples.demo import network
from examples.demo.quantise import round_to_q4_0

# Muon's rate is a spectral norm, and the matrices start with singular values near 1.
MUON_RATE, MUON_DECAY, MUON_MOMENTUM = 0.012, 0.04, 0.95
ADAM_RATE = 0.003


def orthogonalise(matrices: Tensor) -> Tensor:
    """Moves all singular values close to 1, by Muon's quintic Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x


class MuonStack:
    """Matrices of one shape, updated together: one at a time, launching kernels would dominate."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights = weights
        self.exact = torch.stack(weights).detach()
        self.momentum = torch.zeros_like(self.exact)

    def update(self, rate: float, quantised: bool) -> None:
        gradient = torch.stack([w.grad for w in self.weights if w.grad is not None]).float()
        self.momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
        direction = orthogonalise(gradient.lerp_(self.momentum, MUON_MOMENTUM))
        tallness = max(1, self.exact.shape[1] / self.exact.shape[2])
        self.exact.mul_(1 - rate * MUON_DECAY).sub_(direction, alpha=rate * tallness**0.5)
        shown = round_to_q4_0(self.exact) if quantised else self.exact
        torch._foreach_copy_(self.weights, shown.to(self.weights[0].dtype).unbind())


class Learner:
    """Keeps exact weights, and lets the model compute with rounded copies: bfloat16 on a GPU, and
    Q4_0 on request. Gradients at the copies move the exact weights, so the model learns to do well
    in spite of the rounding."""

    def __init__(self, model: Gemma4ForCausalLM, batch: Tensor) -> None:
        """`batch` is where each step will find its rows."""
        self.model = model
        self.batch = batch
        torch.nn.Module.to(model, batch.device)
        self.exact = {name: weight.detach().clone() for name, weight in model.named_parameters()}

        by_shape: dict[torch.Size, dict[str, Tensor]] = {}
        self.others: list[tuple[Tensor, Tensor]] = []
        for name, weight in model.named_parameters():
            if weight.dim() == 2 and ".layers." in name:
                by_shape.setdefault(weight.shape, {})[name] = weight
            else:
                self.others.append((weight, self.exact[name]))
        self.stacks = [MuonStack(list(group.values())) for group in by_shape.values()]
        for group, stack in zip(by_shape.values(), self.stacks, strict=True):
            self.exact.update(zip(group, stack.exact, strict=True))
        rest = [exact for _, exact in self.others]
        self.adam = torch.optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=0.01, fused=True)

        self.loss = torch.zeros((), device=batch.device)
        self.graph = self._record() if batch.is_cuda else None

    def _backpropagate(self) -> None:
        self.model.zero_grad()
        logits = network.logits(self.model, self.batch).flatten(0, 1)
        loss = functional.cross_entropy(logits.float(), self.batch[2].flatten())
        torch.autograd.backward(loss)
        self.loss.copy_(loss.detach())

    def _record(self) -> torch.cuda.CUDAGraph:
        """So small a model runs faster than Python can launch its kernels: they are replayed."""
        for weight in self.model.parameters():  # not the buffers: RoPE's frequencies need float32
            weight.data = weight.data.bfloat16()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(2):
                self._backpropagate()
        torch.cuda.synchronize()
        self.model.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._backpropagate()
        return graph

    def step(self, pace: float, quantised: bool) -> None:
        """`pace` scales the learning rates."""
        if self.graph:
            self.graph.replay()
        else:
            self._backpropagate()
        with torch.no_grad():
            for stack in self.stacks:
                stack.update(pace * MUON_RATE, quantised)
            for weight, exact in self.others:
                exact.grad = None if weight.grad is None else weight.grad.float()
            self.adam.param_groups[0]["lr"] = pace * ADAM_RATE
            self.adam.step()
            torch._foreach_copy_([w for w, _ in self.others], [exact for _, exact in self.others])
