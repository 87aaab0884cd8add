"""Transformer layers as operators, with matrix products in float32 or in 8 bits.

Tokens pass from block to block in a rotated basis. A few channels of these models are far larger
than the rest, and would leave those only a few of the 256 levels. Rotated, all are alike, and a
layer norm's output can be quantised by one fixed step. No scale depends on another image.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import circulant

from manyshot.encoders.graphs.builder import ABSENT, RUNTIME, GraphBuilder
from manyshot.encoders.graphs.weights import Block, Floats, Linear, Weights

_EPSILON = 1e-6
# Normalised values have a deviation of 1, so this step reaches 4.5 of them to either side.
_STEP, _MIDDLE = 1 / 28, np.uint8(128)
_SMALLEST_SCALE = 1e-12


class Layers:
    """Adds one tower's layers to a graph. Tokens are (images, tokens, width)."""

    def __init__(self, graph: GraphBuilder, weights: Weights, int8: bool) -> None:
        self._graph, self._int8 = graph, int8
        self._heads, self.width = (
            weights.config[k] for k in ("num_attention_heads", "hidden_size")
        )
        self._gelu = "FastGelu" if weights.checkpoint.reads_text else "Gelu"
        self.rotation = _rotation(self.width)

    def block(self, tokens: str, block: Block) -> str:
        graph, normed = self._graph, self.normalised(tokens)
        parts = self.from_normalised(normed, block.query, block.key, block.value)
        attended = graph("MultiHeadAttention", *parts, domain=RUNTIME, num_heads=self._heads)
        tokens = graph("Add", tokens, self._to_tokens(attended, block.attended))
        (wide,) = self.from_normalised(self.normalised(tokens), block.up)
        return graph("Add", tokens, self._to_tokens(self.activated(wide), block.down))

    def normalised(self, tokens: str) -> str:
        return self._graph("LayerNormalization", tokens, np.ones(self.width), epsilon=_EPSILON)

    def activated(self, rows: str) -> str:
        return self._graph(self._gelu, rows, domain=RUNTIME)

    def exact(self, rows: str, layer: Linear) -> str:
        return self._graph("Add", self._graph("MatMul", rows, layer.weight), layer.bias)

    def reading(self, layer: Linear) -> Linear:
        """The layer, for rows in the rotated basis."""
        return Linear(self.rotation.T @ layer.weight, layer.bias)

    def writing(self, layer: Linear) -> Linear:
        """The layer, with its results in the rotated basis."""
        return Linear(layer.weight @ self.rotation, layer.bias @ self.rotation)

    def from_normalised(self, normed: str, *layers: Linear) -> list[str]:
        if not self._int8:
            return [self.exact(normed, self.reading(layer)) for layer in layers]
        graph, results = self._graph, []
        levels = graph("QuantizeLinear", normed, _STEP, _MIDDLE)
        for layer in map(self.reading, layers):
            weight, scale = quantised(layer.weight)
            inputs = (levels, weight, _STEP, scale, _MIDDLE, ABSENT, layer.bias)
            results.append(graph("MatMulIntegerToFloat", *inputs, domain=RUNTIME))
        return results

    def _to_tokens(self, rows: str, layer: Linear) -> str:
        """These rows have no known range, so each is quantised by its own."""
        graph, layer = self._graph, self.writing(layer)
        if not self._int8:
            return self.exact(rows, layer)
        weight, scale = quantised(layer.weight)
        lowest = graph("ReduceMin", rows, [-1])
        raised = graph("Reshape", graph("Sub", rows, lowest), [-1, len(weight)])
        step = graph("Add", graph("Div", graph("ReduceMax", raised, [-1]), 255.0), _SMALLEST_SCALE)
        levels = graph("QuantizeLinear", raised, graph("Reshape", step, [-1]), axis=0)
        sums = graph("MatMulIntegerToFloat", levels, weight, 1.0, scale, domain=RUNTIME)
        shape = graph("Concat", graph("Shape", rows, end=2), [self.width], axis=0)
        offset = graph("Add", graph("Mul", lowest, weight.sum(axis=0) * scale), layer.bias)
        return graph("Add", graph("Reshape", graph("Mul", sums, step), shape), offset)


def quantised(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """8-bit weights, and each column's scale.

    Without VNNI, a CPU adds the products of two neighbours in 16 bits. Keeping the two weights'
    sum within 8 bits rules out an overflow, and loses less than 7-bit weights would.
    """
    largest = np.maximum(abs(weight).max(axis=0), abs(weight[::2] + weight[1::2]).max(axis=0))
    scale = largest / 127 + _SMALLEST_SCALE
    return np.rint(weight / scale).astype(np.int8), scale


def _rotation(width: int) -> Floats:
    """A chirp spreads each channel over all. It keeps means, so layer norms are unaffected."""
    frequencies = np.arange(width // 2 + 1)
    chirp = np.fft.irfft(np.exp(2j * np.pi * frequencies**2 / width), width)
    return np.asarray(circulant(chirp), np.float32)
