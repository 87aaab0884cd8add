"""A built-in encoder on PyTorch, with the stages that it has on ONNX Runtime."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling

from manyshot.encoders.stages import Stage, blocks_of
from manyshot.encoders.torch_tower import TorchTower
from manyshot.errors import needs_extra

with needs_extra("local", "An encoder on PyTorch"):
    import torch
    from torch.nn.functional import layer_norm

_EPSILON = 1e-6


class StagedTower(TorchTower):
    """DINOv2 or SigLIP, block by block. Pixels travel as bytes, and are normalised on arrival."""

    def prepare(self, image: Image) -> NDArray[np.uint8]:
        square = self._processor.size["width"], self._processor.size["height"]
        return np.asarray(image.resize(square, Resampling.BICUBIC))

    def _features(
        self, prepared: Sequence[NDArray[Any]], depth: Stage
    ) -> dict[Stage, torch.Tensor]:
        is_siglip, network = self._checkpoint.reads_text, self._vision
        found: dict[Stage, torch.Tensor] = {}
        blocks = network.encoder.layers if is_siglip else network.encoder.layer
        mean, deviation = self._levels
        pixels = torch.from_numpy(np.stack(prepared)).to(self._device.name)
        pixels = ((pixels - mean) / deviation).to(self._model.dtype)
        tokens = network.embeddings(pixels.permute(0, 3, 1, 2)).contiguous()
        for stage in (stage for stage in Stage if stage <= depth):
            numbers, measured = blocks_of(stage, len(blocks))
            statistics: list[torch.Tensor] = []
            for number in numbers:
                tokens = blocks[number](tokens, None) if is_siglip else blocks[number](tokens)
                if number in measured:
                    statistics += _statistics(tokens if is_siglip else tokens[:, 1:])
            if stage is not Stage.LAST:
                found[stage] = torch.cat(statistics, dim=1)
            elif is_siglip:
                found[stage] = network.head(network.post_layernorm(tokens))
            else:
                found[stage] = self._pooled(network.layernorm(tokens))
        return found

    @cached_property
    def _levels(self) -> torch.Tensor:
        """Each channel's mean, and then its deviation."""
        shares = [self._processor.image_mean, self._processor.image_std]
        return 255 * torch.tensor(shares, dtype=torch.float32, device=self._device.name)


def _statistics(patches: torch.Tensor) -> list[torch.Tensor]:
    normed = layer_norm(patches.float(), patches.shape[-1:], eps=_EPSILON)
    deviation, mean = torch.std_mean(normed, dim=1, correction=0)
    return [mean, deviation]
