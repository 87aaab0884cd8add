"""A transformer block with 8-bit matrix products."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

_EPSILON = 1e-6

Pair = tuple[Tensor, Tensor]
"""A weight and its bias."""


class Linear:
    """A linear layer with 8-bit weights.

    Each output channel and each token has its own scale, so no image affects another.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._scale = weight.abs().amax(1).clamp_min(1e-12) / 127
        self._weight = (weight / self._scale[:, None]).round_().to(torch.int8).T.contiguous()
        self._bias = bias

    def __call__(self, tokens: Tensor) -> Tensor:
        """Uses up its input."""
        rows = tokens.reshape(-1, tokens.shape[-1])
        scale = torch.maximum(rows.amax(1, True), -rows.amin(1, True)).clamp_min_(1e-12) / 127
        sums = torch._int_mm(rows.mul_(1 / scale).round_().to(torch.int8), self._weight)
        out = sums.view(torch.float32).copy_(sums).mul_(scale)  # In place, to stay in the cache.
        return torch.addcmul(self._bias, out, self._scale, out=out).view(*tokens.shape[:-1], -1)


class Block:
    """One pre-norm transformer block.

    Tokens are (images, tokens, width).
    """

    def __init__(self, heads: int, norms: Sequence[Pair], linears: Sequence[Pair]) -> None:
        """`linears` are query, key, value, attention output, and the MLP's two."""
        self._heads = heads
        self._norms = norms
        self._qkv = Linear(*map(torch.cat, zip(*linears[:3], strict=True)))
        self._out, self._up, self._down = (Linear(*pair) for pair in linears[3:])

    def __call__(self, tokens: Tensor) -> Tensor:
        query, key, value = self._qkv(normed(tokens, self._norms[0])).chunk(3, dim=-1)
        tokens += self._out(attend(query, key, value, self._heads))
        wide = torch.ops.aten.gelu_(self._up(normed(tokens, self._norms[1])))
        return tokens.add_(self._down(wide))


def normed(tokens: Tensor, norm: Pair) -> Tensor:
    return functional.layer_norm(tokens, tokens.shape[-1:], *norm, _EPSILON)


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    q, k, v = (torch.unflatten(t, 2, (heads, -1)).transpose(1, 2) for t in (query, key, value))
    return functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
