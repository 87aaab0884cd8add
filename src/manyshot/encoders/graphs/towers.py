"""The graphs of DINOv2 and SigLIP. An image tower has one for each of its stages."""

import math

import numpy as np
from onnx import TensorProto

from manyshot.encoders.graphs.builder import GraphBuilder
from manyshot.encoders.graphs.layers import Layers
from manyshot.encoders.graphs.weights import Floats, Linear, Weights
from manyshot.encoders.stages import Stage, blocks_of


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
    statistics = []
    for number in blocks:
        tokens = layers.block(tokens, weights.block(number))
        if number in measured:
            statistics += _statistics(graph, layers, tokens, first_patch=int(not is_siglip))
    if stage is Stage.LAST:
        pool = _attention_pooled if is_siglip else _weighted_means
        graph.output("features", pool(graph, layers, weights, layers.normalised(tokens)))
    else:
        graph.output("features", graph("Concat", *statistics, axis=1))
        graph.output("next", tokens)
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


def _embedded(graph: GraphBuilder, layers: Layers, weights: Weights, size: int) -> str:
    """The pixels' normalisation is folded into the patches' weights."""
    is_siglip = weights.checkpoint.reads_text
    name = "patch_embedding" if is_siglip else "patch_embeddings.projection"
    weight, bias = weights.linear(f"embeddings.{name}")
    edge = math.isqrt(len(weight) // 3)
    across, processor = size // edge, weights.settings("preprocessor_config.json")
    mean, deviation = (np.repeat(processor[key], edge**2) for key in ("image_mean", "image_std"))
    bias = bias - (mean / deviation) @ weight
    weight = weight / (255 * deviation[:, None])

    pixels = graph.input("pixels", np.uint8, ["images", size, size, 3])
    cut = graph("Reshape", pixels, [0, across, edge, across, edge, 3])
    cut = graph("Reshape", graph("Transpose", cut, perm=[0, 1, 3, 5, 2, 4]), [0, across**2, -1])
    patches = graph("Cast", cut, to=TensorProto.FLOAT)
    if is_siglip:
        places = weights["embeddings.position_embedding.weight"] + bias
    else:  # The class token comes first, as a patch of zeros.
        patches = graph("Pad", patches, [0, 1, 0, 0, 0, 0])
        first, grid = np.split(weights["embeddings.position_embeddings"][0], [1])
        first = first + weights["embeddings.cls_token"][0]
        places = np.vstack([first, _resized(grid, across) + bias])
    return layers.exact(patches, layers.writing(Linear(weight, places)))


def _resized(grid: Floats, across: int) -> Floats:
    """A square grid of vectors, by the bicubic curve that DINOv2 was trained with."""
    before = math.isqrt(len(grid))
    centres = (np.arange(across) + 0.5) * before / across - 0.5
    neighbours = np.floor(centres)[:, None] + np.arange(-1, 3)
    gap = abs(neighbours - centres[:, None])
    shares = np.where(gap < 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
    mix = (shares[..., None] * np.eye(before)[neighbours.clip(0, before - 1).astype(int)]).sum(1)
    return np.kron(mix, mix) @ grid


def _statistics(graph: GraphBuilder, layers: Layers, tokens: str, first_patch: int) -> list[str]:
    """Each channel's mean and deviation over the normalised patches, as (images, 1, width)."""
    unchanged = Linear(np.eye(layers.width), np.zeros(layers.width))
    (plain,) = layers.from_normalised(layers.normalised(tokens), unchanged)
    patches = graph("Slice", plain, [first_patch], [np.iinfo(np.int32).max], [1])
    mean = graph("ReduceMean", patches, [1])
    apart = graph("Sub", patches, mean)
    return [mean, graph("Sqrt", graph("ReduceMean", graph("Mul", apart, apart), [1]))]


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
    wide = layers.activated(layers.exact(layers.normalised(pooled), up))
    return graph("Add", pooled, layers.exact(wide, weights.linear("head.mlp.fc2")))
