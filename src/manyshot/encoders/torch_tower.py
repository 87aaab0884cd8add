"""A pretrained network on this machine's best device."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from manyshot.encoders.checkpoint import Checkpoint
from manyshot.encoders.stages import Stage
from manyshot.errors import ModelError, first_sentence, needs_extra

with needs_extra("local", "An encoder other than the built-in ones"):
    import torch
    import transformers
    from torch.nn.functional import adaptive_avg_pool2d, normalize

# A network already uses every core, and transformers' verbosity is global.
_one_at_a_time = threading.RLock()


class TorchTower:
    """Any encoder that transformers can load, as a `Tower`."""

    def __init__(self, checkpoint: Checkpoint, size: int | None) -> None:
        self._checkpoint = checkpoint
        self._device, self.precision = "cpu", "float32"
        square: dict[str, Any] = {"size": {"height": size, "width": size}, "do_center_crop": False}
        with self._quietly():
            self._processor: Any = transformers.AutoImageProcessor.from_pretrained(
                checkpoint.folder, trust_remote_code=False, **(square if size else {})
            )
            model, report = transformers.AutoModel.from_pretrained(
                checkpoint.folder,
                dtype=self.precision,
                trust_remote_code=False,
                output_loading_info=True,
            )
            # Classifiers are saved without the pooler, which is not used here.
            if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
                raise ValueError(f"its weights lack {missing[0]}")
            self._model = model.to(self._device).eval()

    def prepare(self, image: Image) -> NDArray[np.float32]:
        """Resize and normalise one image. Safe to call from another thread."""
        pixels: NDArray[np.float32] = self._processor(image, return_tensors="np").pixel_values[0]
        return pixels

    def encode_images(
        self, prepared: Sequence[NDArray[Any]], depth: Stage = Stage.LAST, alone: bool = False
    ) -> dict[Stage, NDArray[np.float32]]:
        return {Stage.LAST: self._encode(prepared)}

    def _encode(self, prepared: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
        # Padding to a common size would make a feature depend on its batch-mates.
        if len({pixels.shape for pixels in prepared}) > 1:
            return np.concatenate([self._encode([pixels]) for pixels in prepared])
        with self._quietly(), torch.inference_mode():
            pixels = torch.from_numpy(np.stack(prepared)).to(self._device, self._model.dtype)
            if self._checkpoint.reads_text:
                return _unit(self._model.get_image_features(pixel_values=pixels).pooler_output)
            states = self._model(pixel_values=pixels).last_hidden_state.float()
            if states.ndim == 4:  # A convolutional feature map.
                return _unit(states.mean(dim=(2, 3)))
            first_token, mean_patch = states[:, 0], states[:, 1:].mean(dim=1)
            return _unit(torch.cat([normalize(first_token), normalize(mean_patch)], dim=1))

    def encode_cells(self, collages: Sequence[Image], side: int) -> NDArray[np.float32]:
        """(collages, cells, dimensions): the mean of the patch tokens in each cell."""
        with self._quietly(), torch.inference_mode():
            pixels = self._processor(collages, do_center_crop=False, return_tensors="pt")
            tower = self._model.vision_model if self._checkpoint.reads_text else self._model
            states = tower(
                pixels.pixel_values.to(self._device, self._model.dtype)
            ).last_hidden_state
            if states.ndim == 3:  # Class and register tokens come before the patches.
                across = math.isqrt(states.shape[1])
                states = states[:, -(across**2) :].mT.unflatten(2, (across, across))
            cells = adaptive_avg_pool2d(states.float().cpu(), side).flatten(2).mT
            return _unit(cells.flatten(0, 1)).reshape(cells.shape)

    def encode_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        with self._quietly(), torch.inference_mode():
            # SigLIP was trained on lower-case text, padded to full length.
            tokens = self._tokenizer(
                [text.lower() for text in texts],
                padding="max_length",
                truncation=True,
                max_length=self._model.config.text_config.max_position_embeddings,
                return_tensors="pt",
            )
            return _unit(self._model.get_text_features(**tokens.to(self._device)).pooler_output)

    def logit_scale(self) -> float:
        """What the model's training multiplied image-text cosines by."""
        with self._quietly(), torch.inference_mode():
            return float(self._model.logit_scale.float().exp())

    @cached_property
    def _tokenizer(self) -> Any:
        return transformers.AutoTokenizer.from_pretrained(
            self._checkpoint.folder, trust_remote_code=False
        )

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """Hold back transformers' reports and bars, and turn its failures into one sentence."""
        logs: Any = transformers.logging
        with _one_at_a_time:
            verbosity = logs.get_verbosity()
            logs.set_verbosity_error()
            hook = logs.set_tqdm_hook(
                lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True})
            )
            try:
                yield
            except Exception as error:  # Each architecture fails in its own way.
                raise ModelError(
                    f"The model {self._checkpoint.name} cannot be run as an encoder: "
                    f"{first_sentence(error)}."
                ) from error
            finally:
                logs.set_tqdm_hook(hook)
                logs.set_verbosity(verbosity)


def _unit(vectors: torch.Tensor) -> NDArray[np.float32]:
    if not vectors.isfinite().all():
        raise ValueError("its features are not finite")
    return normalize(vectors.float()).cpu().numpy()
