"""DINOv2 and SigLIP as ONNX graphs, in float32 or in 8 bits, built from the makers' weights.

Tokens pass from block to block in a rotated basis. A few channels of these models are far larger
than the rest, and would leave those only a few of the 256 levels. Rotated, all are alike, and a
layer norm's output can be quantised by one fixed step. No scale depends on another image.
"""

import math
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import TensorProto, helper, numpy_helper
from scipy.linalg import circulant

from manyshot.encoders.tower import Stage, blocks_of, patch_blocks
from manyshot.encoders.weights import Block, Floats, Linear, Weights, resizing

RUNTIME = "com.microsoft"
"""The domain of ONNX Runtime's own, fused operators."""
ABSENT = ""
"""In place of an optional input."""

_OPSETS = {"": 18, RUNTIME: 1}
_IR_VERSION = 9
_EPSILON = 1e-6
# Normalised values have a deviation of 1, so this step reaches 4.5 of them to either side.
_STEP, _MIDDLE = 1 / 28, np.uint8(128)
# GELU is never below -0.17, so few of the 256 levels need lie below its zero.
_LOWEST_GELU, _GELU_ZERO = 0.17, np.uint8(24)
_SMALLEST_SCALE = 1e-12


class GraphBuilder:
    """A value in the graph goes by its name. Any other input to an operator is a constant."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="encoder")
        self._names = (f"value{number}" for number in count())

    def input(self, name: str, kind: DTypeLike, shape: list[int | str]) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def output(self, name: str, value: str) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        result = next(self._names)
        self._graph.node.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def to_bytes(self) -> bytes:
        opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), next(self._names)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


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
        reach = graph("ReduceMax", graph("Abs", attended), [-1])
        tokens = self._added(tokens, attended, block.attended, reach, _MIDDLE, _SMALLEST_SCALE)
        (wide,) = self.from_normalised(self.normalised(tokens), block.up)
        reach = graph("ReduceMax", wide := self.activated(wide), [-1])
        return self._added(tokens, wide, block.down, reach, _GELU_ZERO, _LOWEST_GELU)

    def normalised(self, tokens: str) -> str:
        """A layer norm, for tokens whose mean is 0 already."""
        ones = np.ones(self.width)
        return self._graph("SimplifiedLayerNormalization", tokens, ones, epsilon=_EPSILON)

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

    def from_pixels(self, patches: str, layer: Linear) -> str:
        graph, layer = self._graph, self.writing(layer)
        if not self._int8:
            return self.exact(graph("Cast", patches, to=TensorProto.FLOAT), layer)
        weight, scale = quantised_for_pixels(layer.weight)
        bias = layer.bias + _MIDDLE * layer.weight.sum(axis=0)
        inputs = (patches, weight, 1.0, scale, _MIDDLE, ABSENT, bias)
        return graph("MatMulIntegerToFloat", *inputs, domain=RUNTIME)

    def _added(
        self, tokens: str, rows: str, layer: Linear, reach: str, zero: np.uint8, below: float
    ) -> str:
        """The tokens plus the layer's results. Each row is quantised by a step of its own.

        The level `zero` stands for 0. Those above it cover the row's `reach`, and those under it
        go down at least as far as `below`.
        """
        graph, layer = self._graph, self.writing(layer)
        if not self._int8:
            return graph("Add", tokens, self.exact(rows, layer))
        weight, scale = quantised(layer.weight)
        step = graph("Max", graph("Div", reach, 255.0 - zero), below / zero)
        steps = graph("Reshape", step, [-1])
        zeros = graph("Expand", zero, graph("Shape", steps))
        flat = graph("Reshape", rows, [-1, len(weight)])
        levels = graph("QuantizeLinear", flat, steps, zeros, axis=0)
        sums = graph("MatMulIntegerToFloat", levels, weight, 1.0, scale, zero, domain=RUNTIME)
        sums = graph("Reshape", sums, graph("Shape", tokens))
        return graph("Add", graph("Add", graph("Mul", sums, step), layer.bias), tokens)


def quantised(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """8-bit weights, and each column's scale.

    Without VNNI, a CPU adds the products of two neighbours in 16 bits. Keeping the two weights'
    sum within 8 bits rules out an overflow, and loses less than 7-bit weights would.
    """
    largest = np.maximum(abs(weight).max(axis=0), abs(weight[::2] + weight[1::2]).max(axis=0))
    scale = largest / 127 + _SMALLEST_SCALE
    return np.rint(weight / scale).astype(np.int8), scale


def quantised_for_pixels(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Neighbouring pixels are alike, so a rounding error that is passed to the next one cancels."""
    scale = quantised(weight)[1] * 127 / 126  # That error may add a level.
    totals = np.rint((weight / scale).reshape(-1, 3, len(scale)).cumsum(axis=0))
    return np.diff(totals, axis=0, prepend=0).reshape(weight.shape).astype(np.int8), scale


def _rotation(width: int) -> Floats:
    """A chirp spreads each channel over all. It takes away the mean, as every layer norm would."""
    frequencies = np.arange(width // 2 + 1)
    chirp = np.fft.irfft(np.exp(2j * np.pi * frequencies**2 / width), width) - 1 / width
    return np.asarray(circulant(chirp), np.float32)


def image_graph(weights: Weights, size: int, int8: bool, stage: Stage) -> bytes:
    """From `pixels`, or the `tokens` of the stage before, to `features` and the next `tokens`.

    DINOv2's last stage also takes `pooling`, a row of weights over the tokens for each feature.
    """
    layers = Layers(graph := GraphBuilder(), weights, int8)
    is_siglip = weights.checkpoint.reads_text
    if stage is Stage.EARLY:
        tokens = _embedded(graph, layers, weights, size)
    else:
        tokens = graph.input("tokens", np.float32, ["images", "tokens", layers.width])
    blocks, measured = blocks_of(stage, weights.config["num_hidden_layers"])
    patches = (size // weights.config["patch_size"]) ** 2
    statistics, shares = [], np.pad(np.full(patches, 1 / patches), (int(not is_siglip), 0))
    for number in blocks:
        tokens = layers.block(tokens, weights.block(number))
        if number in measured:
            statistics += _statistics(graph, layers, tokens, shares)
    if stage is Stage.LAST:
        pool = _attention_pooled if is_siglip else _weighted_means
        graph.output("features", pool(graph, layers, weights, layers.normalised(tokens)))
    else:
        graph.output("features", graph("Concat", *statistics, axis=1))
        graph.output("next", tokens)
    return graph.to_bytes()


def patch_graph(weights: Weights, int8: bool) -> bytes:
    """From one image's `pixels` to DINOv2's `patches`, which come after its class token.

    `down` and `across` are from `resizing`, and fit the patches' places to the image's shape.
    """
    layers, edge = Layers(graph := GraphBuilder(), weights, int8), weights.config["patch_size"]
    first, grid = _places(weights)
    side = math.isqrt(len(grid))
    grid = (grid @ layers.rotation).reshape(side, side, -1).transpose(2, 0, 1)
    places = graph("MatMul", graph.input("down", np.float32, ["rows", side]), grid)
    places = graph("MatMul", places, graph.input("across", np.float32, [side, "columns"]))
    places = graph("Transpose", graph("Reshape", places, [1, layers.width, -1]), perm=[0, 2, 1])
    pixels = graph.input("pixels", np.uint8, ["rows", edge, "columns", edge, 3])
    cut = graph("Reshape", graph("Transpose", pixels, perm=[0, 2, 1, 3, 4]), [1, -1, 3 * edge**2])
    tokens = graph("Add", layers.from_pixels(cut, _patch_embedding(weights)), places)
    tokens = graph("Concat", first[None] @ layers.rotation, tokens, axis=1)
    read, found = patch_blocks(weights.config["num_hidden_layers"]), []
    for number in range(max(read) + 1):
        tokens = layers.block(tokens, weights.block(number))
        if number in read:
            found.append(graph("MatMul", layers.normalised(tokens), layers.rotation.T))
    graph.output("patches", graph("Concat", *found, axis=0))
    return graph.to_bytes()


def nearest_graph(int8: bool) -> bytes:
    """NumPy would spread this product over the cores, which are busy with other images.

    In 8 bits the product only finds the nearest, whose cosine is then worked out exactly.
    """
    graph = GraphBuilder()
    rows, known = (graph.input(n, np.float32, ["layers", n, "width"]) for n in ("rows", "known"))

    def levels(values: str, highest: float, zero: np.integer[Any]) -> str:
        step = graph("Div", graph("ReduceMax", graph("Abs", values), keepdims=0), highest)
        return graph("QuantizeLinear", values, step, zero)

    if int8:  # 7 bits on one side rule out the overflow that `quantised` speaks of.
        columns = graph("Transpose", levels(known, 64.0, np.int8(0)), perm=[0, 2, 1])
        sums = graph("MatMulInteger", levels(rows, 127.0, _MIDDLE), columns, _MIDDLE)
        nearest = graph("GatherND", known, graph("ArgMax", sums, axis=2), batch_dims=1)
        cosines = graph("ReduceSum", graph("Mul", rows, nearest), [-1])
    else:
        cosines = graph("FusedMatMul", rows, known, domain=RUNTIME, transB=1)
    graph.output("cosines", graph("ReduceMax", cosines, [-1], keepdims=0))
    return graph.to_bytes()


def text_graph(weights: Weights, int8: bool) -> bytes:
    """From SigLIP's token `ids`, padded to full length, to `features`."""
    layers = Layers(graph := GraphBuilder(), weights, int8)
    words, places = (
        weights[f"embeddings.{name}_embedding.weight"] for name in ("token", "position")
    )
    ids = graph.input("ids", np.int64, ["texts", len(places)])
    found = graph("Gather", words.astype(np.float16) if int8 else words, ids)
    tokens = graph("Add", graph("Cast", found, to=TensorProto.FLOAT), places)
    tokens = graph("MatMul", tokens, layers.rotation)
    for number in range(weights.config["num_hidden_layers"]):
        tokens = layers.block(tokens, weights.block(number))
    last = layers.normalised(graph("Gather", tokens, -1, axis=1))
    head = weights.linear("head").after(weights.norm("final_layer_norm"))
    graph.output("features", layers.exact(last, layers.reading(head)))
    return graph.to_bytes()


def _patch_embedding(weights: Weights) -> Linear:
    """For a patch's bytes in the image's own order, with their normalisation folded in."""
    name = "patch_embedding" if weights.checkpoint.reads_text else "patch_embeddings.projection"
    weight, bias = weights.linear(f"embeddings.{name}")
    processor, area = weights.settings("preprocessor_config.json"), len(weight) // 3
    mean, deviation = (np.repeat(processor[key], area) for key in ("image_mean", "image_std"))
    by_pixel = (weight / (255 * deviation[:, None])).reshape(3, area, -1).swapaxes(0, 1)
    return Linear(by_pixel.reshape(weight.shape), bias - (mean / deviation) @ weight)


def _places(weights: Weights) -> tuple[Floats, Floats]:
    """DINOv2's class token, and what it adds to each patch of a square grid."""
    first, grid = np.split(weights["embeddings.position_embeddings"][0], [1])
    return first + weights["embeddings.cls_token"][0], grid


def _embedded(graph: GraphBuilder, layers: Layers, weights: Weights, size: int) -> str:
    edge = weights.config["patch_size"]
    across = size // edge
    pixels = graph.input("pixels", np.uint8, ["images", size, size, 3])
    cut = graph("Reshape", pixels, [-1, edge, across, 3 * edge])
    cut = graph("Reshape", graph("Transpose", cut, perm=[0, 2, 1, 3]), [-1, across**2, 3 * edge**2])
    tokens = layers.from_pixels(cut, _patch_embedding(weights))
    if weights.checkpoint.reads_text:
        places = weights["embeddings.position_embedding.weight"]
    else:  # The class token comes first.
        tokens = graph("Pad", tokens, [0, 1, 0, 0, 0, 0])
        first, grid = _places(weights)
        mix = resizing(math.isqrt(len(grid)), across)
        places = np.vstack([first, np.kron(mix, mix) @ grid])
    return graph("Add", tokens, places @ layers.rotation)


def _statistics(graph: GraphBuilder, layers: Layers, tokens: str, shares: Floats) -> list[str]:
    """Each channel's mean and deviation over the normalised patches, as (images, 1, width)."""
    unchanged = Linear(np.eye(layers.width), np.zeros(layers.width))
    (plain,) = layers.from_normalised(layers.normalised(tokens), unchanged)
    mean = graph("MatMul", shares[None], plain)
    apart = graph("Sub", plain, mean)
    return [mean, graph("Sqrt", graph("MatMul", shares[None], graph("Mul", apart, apart)))]


def _weighted_means(graph: GraphBuilder, layers: Layers, weights: Weights, normed: str) -> str:
    pooling = graph.input("pooling", np.float32, ["features", "tokens"])
    final = Linear(np.eye(layers.width), np.zeros(layers.width)).after(weights.norm("layernorm"))
    return layers.exact(graph("MatMul", pooling, normed), layers.reading(final))


def _attention_pooled(graph: GraphBuilder, layers: Layers, weights: Weights, normed: str) -> str:
    """SigLIP's one query is a constant, so no token needs a key or a value of its own."""
    heads, width = weights.config["num_attention_heads"], layers.width
    whole = weights.linear("head.attention.in_proj", "_")
    query, key, value = map(Linear, np.hsplit(whole.weight, 3), np.split(whole.bias, 3))
    key, value = (layers.reading(one.after(weights.norm("post_layernorm"))) for one in (key, value))
    asked = weights["head.probe"].ravel() @ query.weight + query.bias
    likeness = (key.weight * asked).reshape(width, heads, -1).sum(axis=2) / math.sqrt(width / heads)
    attention = graph("Softmax", graph("MatMul", normed, likeness), axis=1)
    mixed = graph("MatMul", graph("Transpose", attention, perm=[0, 2, 1]), normed)
    by_head = value.weight.reshape(width, heads, -1).transpose(1, 0, 2)
    values = graph("MatMul", graph("Unsqueeze", mixed, [2]), by_head)
    values = graph("Add", graph("Reshape", values, [0, 1, width]), value.bias)
    pooled = layers.exact(values, weights.linear("head.attention.out_proj"))
    up = weights.linear("head.mlp.fc1").after(weights.norm("head.layernorm"))
    normed = graph("LayerNormalization", pooled, np.ones(width), epsilon=_EPSILON)
    wide = layers.activated(layers.exact(normed, up))
    return graph("Add", pooled, layers.exact(wide, weights.linear("head.mlp.fc2")))
