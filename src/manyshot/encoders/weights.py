"""A checkpoint's weights, as the layers that DINOv2 and SigLIP are made of."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from manyshot.core.errors import ModelError, first_sentence
from manyshot.encoders.checkpoint import Checkpoint

Floats = NDArray[np.floating[Any]]

# What transformers takes where a config is silent.
_DEFAULTS = {
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "hidden_size": 768,
    "patch_size": 16,
}


class Norm(NamedTuple):
    """What a layer norm multiplies by and adds, once it has normalised."""

    scale: Floats
    shift: Floats


class Linear(NamedTuple):
    """`rows @ weight + bias`."""

    weight: Floats
    bias: Floats

    def after(self, norm: Norm) -> "Linear":
        """One layer that does the work of both."""
        return Linear(norm.scale[:, None] * self.weight, norm.shift @ self.weight + self.bias)

    def scaled(self, scale: Floats) -> "Linear":
        return Linear(self.weight * scale, self.bias * scale)


class Block(NamedTuple):
    """A transformer block, with its layer norms' weights folded into the layers that follow."""

    query: Linear
    key: Linear
    value: Linear
    attended: Linear
    up: Linear
    down: Linear


def resizing(before: int, after: int) -> Floats:
    """(after, before): it resizes a row of places, by the bicubic curve of DINOv2's training."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    neighbours = np.floor(centres)[:, None] + np.arange(-1, 3)
    gap = abs(neighbours - centres[:, None])
    shares = np.where(gap < 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
    places = np.eye(before)[neighbours.clip(0, before - 1).astype(int)]
    return np.asarray((shares[..., None] * places).sum(axis=1))


@dataclass(frozen=True)
class Weights:
    """Those of one tower, read from the file as they are asked for."""

    checkpoint: Checkpoint
    tower: str = "vision"

    @cached_property
    def config(self) -> dict[str, Any]:
        whole = self.settings("config.json")
        return _DEFAULTS | dict(whole.get(f"{self.tower}_config", whole))

    def settings(self, file: str) -> dict[str, Any]:
        return dict(json.loads((self.checkpoint.folder / file).read_text("utf-8")))

    def __getitem__(self, name: str) -> Floats:
        is_in_a_tower = self.checkpoint.reads_text and name != "logit_scale"
        path = self.checkpoint.folder / "model.safetensors"
        try:
            with safe_open(path, "numpy") as file:
                tensor = file.get_tensor(f"{self.tower}_model.{name}" if is_in_a_tower else name)
        except (OSError, SafetensorError) as error:
            raise ModelError(
                f"The weights in {path} cannot be read ({first_sentence(error)}); "
                "delete that model's folder, and it is downloaded again."
            ) from error
        return np.asarray(tensor, np.float32)

    def linear(self, name: str, joint: str = ".") -> Linear:
        weight = self[f"{name}{joint}weight"]
        return Linear(weight.reshape(len(weight), -1).T, self[f"{name}{joint}bias"])

    def norm(self, name: str) -> Norm:
        return Norm(self[f"{name}.weight"], self[f"{name}.bias"])

    def block(self, number: int) -> Block:
        return (self._siglip_block if self.checkpoint.reads_text else self._dinov2_block)(number)

    def _siglip_block(self, number: int) -> Block:
        at = f"encoder.layers.{number}"
        first, second = (self.norm(f"{at}.layer_norm{n}") for n in (1, 2))
        query, key, value = (self.linear(f"{at}.self_attn.{n}_proj").after(first) for n in "qkv")
        up, down = self.linear(f"{at}.mlp.fc1").after(second), self.linear(f"{at}.mlp.fc2")
        return Block(query, key, value, self.linear(f"{at}.self_attn.out_proj"), up, down)

    def _dinov2_block(self, number: int) -> Block:
        at = f"encoder.layer.{number}"
        first, second = (self.norm(f"{at}.norm{n}") for n in (1, 2))
        query, key, value = (
            self.linear(f"{at}.attention.attention.{name}").after(first)
            for name in ("query", "key", "value")
        )
        attended, down = (
            self.linear(f"{at}.{name}").scaled(self[f"{at}.layer_scale{n}.lambda1"])
            for n, name in enumerate(("attention.output.dense", "mlp.fc2"), 1)
        )
        return Block(query, key, value, attended, self.linear(f"{at}.mlp.fc1").after(second), down)
