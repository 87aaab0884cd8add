"""The default encoders' image towers with 8-bit matrix products, for CPUs that have them.

They are written out from the checkpoints' weights, which also saves importing transformers.
A test holds them to what transformers computes.
"""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling

from manyshot.encoders.checkpoint import Checkpoint
from manyshot.encoders.images import BATCH_SIZE
from manyshot.errors import needs_extra

with needs_extra("local", "The local labeler"):
    import torch
    from safetensors.torch import load_file
    from torch import Tensor
    from torch.nn import functional

    from manyshot.encoders.layers import Block, Linear, Pair, attend, normed

_TOKENS_AT_ONCE = 600  # More would push a layer's activations out of the CPU's cache.


class Int8Tower:
    """The image half of a default encoder, in 8 bits.

    Each calling thread gets one core, which beats spreading one product over several.
    """

    precision = "int8"

    def __init__(self, checkpoint: Checkpoint, size: int) -> None:
        self._size = size
        self._cores = torch.get_num_threads()
        self._free_cores = threading.Semaphore(self._cores)
        config, processor = (
            json.loads((checkpoint.folder / name).read_text("utf-8"))
            for name in ("config.json", "preprocessor_config.json")
        )
        self._mean = 255 * np.array(processor["image_mean"], np.float32)
        self._deviation = 255 * np.array(processor["image_std"], np.float32)
        weights = load_file(checkpoint.folder / "model.safetensors")
        is_siglip = config["model_type"] == "siglip"
        self._model: _Siglip | _Dinov2 = (
            _Siglip(weights, config) if is_siglip else _Dinov2(weights, config, size)
        )

    def prepare(self, image: Image) -> NDArray[Any]:
        return np.asarray(image.resize((self._size, self._size), Resampling.BICUBIC))

    def encode_images(self, prepared: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
        step = max(1, _TOKENS_AT_ONCE // len(self._model.positions))
        with self._cores_for(len(prepared)), torch.inference_mode():
            parts = [self._encode(prepared[i : i + step]) for i in range(0, len(prepared), step)]
            return functional.normalize(torch.cat(parts)).numpy()

    def _encode(self, prepared: Sequence[NDArray[Any]]) -> Tensor:
        pixels = torch.from_numpy((np.stack(prepared) - self._mean) / self._deviation)
        weight, bias = self._model.patches
        side = weight.shape[-1]
        patches = pixels.unfold(1, side, side).unfold(2, side, side).flatten(3).flatten(1, 2)
        tokens = self._model.embed(functional.linear(patches, weight.flatten(1), bias))
        for block in self._model.blocks:
            tokens = block(tokens)
        return self._model.pool(tokens)

    @contextmanager
    def _cores_for(self, images: int) -> Iterator[None]:
        """A short batch is a run's last or only one, so it also takes the cores that are idle."""
        self._free_cores.acquire()
        wanted = self._cores - 1 if images < BATCH_SIZE else 0
        taken = 1 + sum(self._free_cores.acquire(blocking=False) for _ in range(wanted))
        torch.get_num_threads()  # A thread's first call resets its count.
        torch.set_num_threads(taken)
        try:
            yield
        finally:
            torch.set_num_threads(self._cores)
            self._free_cores.release(taken)


class _Siglip:
    """SigLIP's weights, and the steps before and after its blocks."""

    def __init__(self, weights: Mapping[str, Tensor], config: dict[str, Any]) -> None:
        def pair(name: str, joint: str = ".") -> Pair:
            return _pair(weights, f"vision_model.{name}{joint}")

        vision = config["vision_config"]
        self._heads = vision.get("num_attention_heads", 12)
        self.patches = pair("embeddings.patch_embedding")
        self.positions = weights["vision_model.embeddings.position_embedding.weight"].clone()
        linears = [f"self_attn.{n}_proj" for n in ("q", "k", "v", "out")] + ["mlp.fc1", "mlp.fc2"]
        self.blocks = [
            Block(
                self._heads,
                [pair(f"encoder.layers.{layer}.layer_norm{n}") for n in (1, 2)],
                [pair(f"encoder.layers.{layer}.{name}") for name in linears],
            )
            for layer in range(vision.get("num_hidden_layers", 12))
        ]
        self._norms = pair("post_layernorm"), pair("head.layernorm")
        self._head = [pair(f"head.{name}") for name in ("attention.out_proj", "mlp.fc1", "mlp.fc2")]
        weight, bias = pair("head.attention.in_proj", "_")
        width = len(bias) // 3
        probe = weights["vision_model.head.probe"]
        self._query = functional.linear(probe, weight[:width], bias[:width])
        self._keys_and_values = Linear(weight[width:], bias[width:])

    def embed(self, patches: Tensor) -> Tensor:
        return patches + self.positions

    def pool(self, tokens: Tensor) -> Tensor:
        """One learned query attends to all the tokens."""
        out, up, down = self._head
        keys, values = self._keys_and_values(normed(tokens, self._norms[0])).chunk(2, dim=-1)
        query = self._query.expand(len(tokens), -1, -1)
        pooled = functional.linear(attend(query, keys, values, self._heads)[:, 0], *out)
        wide = functional.linear(normed(pooled, self._norms[1]), *up)
        return pooled + functional.linear(functional.gelu(wide, approximate="tanh"), *down)


class _Dinov2:
    """DINOv2's weights, and the steps before and after its blocks."""

    def __init__(self, weights: Mapping[str, Tensor], config: dict[str, Any], size: int) -> None:
        self.patches = _pair(weights, "embeddings.patch_embeddings.projection.")
        first, grid = weights["embeddings.position_embeddings"][0].tensor_split([1])
        grid = torch.unflatten(grid.T, 1, (config["image_size"] // config["patch_size"], -1))
        grid = functional.interpolate(grid[None], size // config["patch_size"], mode="bicubic")
        first = first + weights["embeddings.cls_token"][0]
        self.positions = torch.cat([first, grid[0].flatten(1).T])
        self.blocks = [
            self._block(weights, f"encoder.layer.{layer}", config["num_attention_heads"])
            for layer in range(config["num_hidden_layers"])
        ]
        self._norm = _pair(weights, "layernorm.")

    def embed(self, patches: Tensor) -> Tensor:
        return functional.pad(patches, (0, 0, 1, 0)) + self.positions

    def pool(self, tokens: Tensor) -> Tensor:
        tokens = normed(tokens, self._norm)
        halves = tokens[:, 0], tokens[:, 1:].mean(dim=1)
        return torch.cat([functional.normalize(half) for half in halves], dim=1)

    @staticmethod
    def _block(weights: Mapping[str, Tensor], layer: str, heads: int) -> Block:
        def pair(name: str) -> Pair:
            return _pair(weights, f"{layer}.{name}.")

        def scaled(name: str, number: int) -> Pair:
            (weight, bias), scale = pair(name), weights[f"{layer}.layer_scale{number}.lambda1"]
            return weight * scale[:, None], bias * scale

        qkv = [pair(f"attention.attention.{name}") for name in ("query", "key", "value")]
        rest = [scaled("attention.output.dense", 1), pair("mlp.fc1"), scaled("mlp.fc2", 2)]
        return Block(heads, [pair("norm1"), pair("norm2")], [*qkv, *rest])


def _pair(weights: Mapping[str, Tensor], prefix: str) -> Pair:
    """Copies, so that the checkpoint's file can be let go."""
    return weights[f"{prefix}weight"].clone(), weights[f"{prefix}bias"].clone()
