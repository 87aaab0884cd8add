"""Any encoder that transformers can load, and the built-in ones by stages, on a CPU or a GPU."""

import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import chain, groupby
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling, fromarray

from manyshot.core.errors import InputError, ModelError, first_sentence, needs_extra
from manyshot.encoders.checkpoint import Checkpoint
from manyshot.encoders.tower import Patches, Rows, Stage, blocks_of, patch_blocks

with needs_extra("local", "An encoder on PyTorch"):
    import torch
    import transformers
    from torch.nn.functional import adaptive_avg_pool2d, layer_norm, normalize

Result = TypeVar("Result")

_EPSILON = 1e-6
_MOST_ROUNDING = 0.005  # Between two runs on one image, as a share of the features' length.
# Generous: for each number of its input, SigLIP needs about half of this in float32.
_BYTES_PER_INPUT_VALUE = 100
_SHARE_OF_FREE_MEMORY = 0.25  # Two networks run at once, and other programs may come.
_MOST_IN_A_BATCH = 256

# transformers' verbosity is global, and so is what it patches while it loads a model.
_one_at_a_time = threading.RLock()
# One network already takes every core of a CPU, and MPS is not safe for threads.
_only_turn = threading.RLock()


class TorchTower:
    """A model of transformers, as a `Tower` with only the last stage."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        size: int | None,
        device: str = "cpu",
        precision: str = "float32",
    ) -> None:
        self._checkpoint, self._device = checkpoint, TorchDevice(device)
        self._is_naflex = checkpoint.kind == "siglip2"
        overflows = checkpoint.kind.startswith("dinov3")
        if overflows and precision == "float16":
            raise InputError(
                f"{checkpoint.name} is a DINOv3, whose values overflow in float16; choose "
                "--precision bfloat16 or float32."
            )
        is_given = precision != "auto"
        self.precision = precision if is_given else self._device.best_precision(not overflows)
        with self._named_errors(), _quietly():
            self._processor = _load_processor(checkpoint, size)
            model, report = transformers.AutoModel.from_pretrained(
                checkpoint.folder,
                dtype=self.precision,
                trust_remote_code=False,
                output_loading_info=True,
            )
            if checkpoint.masks_patches:
                model.config.mask_ratio = 0.0
            # What is missing is made up at random. Only a model that reads text uses its pooler.
            missing = sorted(report["missing_keys"])
            if used := [key for key in missing if checkpoint.reads_text or "pooler" not in key]:
                raise ValueError(f"its weights lack {used[0]}")
        with self._running():
            self._model = model.to(device).eval()

    def refuse_if_random(self) -> None:
        """Some networks mask, shuffle or drop parts of an image even when they are not training."""
        noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
        probe = [self.prepare(fromarray(noise))]
        with self._running():
            first, second = (self._outputs(probe).float() for _ in range(2))
            if (first - second).norm() > _MOST_ROUNDING * first.norm():
                raise ValueError(
                    "it gives the same image other features each time; choose another encoder"
                )

    def prepare(self, image: Image) -> NDArray[Any]:
        """Resize and normalise one image. For NaFlex, it is (rows, columns, a patch's values)."""
        with self._named_errors():
            inputs = self._processor(image, return_tensors="np")
        pixels: NDArray[np.float32] = inputs.pixel_values[0]
        if self._is_naflex:
            rows, columns = inputs.spatial_shapes[0]
            return pixels[: rows * columns].reshape(rows, columns, -1)
        return pixels

    def encode_images(
        self, prepared: Sequence[NDArray[Any]], depth: Stage = Stage.LAST, alone: bool = False
    ) -> dict[Stage, Rows]:
        # Padding to a common size would make a feature depend on its batch-mates, but NaFlex masks.
        alike = groupby(prepared, lambda pixels: self._is_naflex or pixels.shape)
        run, batches = partial(self._features, depth=depth), []
        with self._running():
            for _, images in alike:
                batches += self._device.in_batches(run, list(images))
            return {s: self._unit(torch.cat([found[s] for found in batches])) for s in batches[0]}

    def encode_patches(self, images: Sequence[NDArray[np.uint8]]) -> Iterator[Patches]:
        raise ModelError(f"Only a built-in encoder gives patches, and not {self._checkpoint.name}.")

    def nearest_cosines(self, patches: Rows, known: Rows) -> Rows:
        with self._running():
            rows, others = (torch.from_numpy(one).to(self._device.name) for one in (patches, known))
            return (rows @ others.mT).amax(dim=2).cpu().numpy()

    def encode_cells(self, collages: Sequence[Image], side: int) -> Rows:
        """(collages, cells, dimensions): the mean of the patch tokens in each cell."""
        with self._running(), _quietly():
            if self._is_naflex:
                prepared = [self.prepare(collage) for collage in collages]
            else:
                inputs = self._processor(collages, do_center_crop=False, return_tensors="np")
                prepared = list(inputs.pixel_values)
            states = self._vision(**self._inputs(prepared)).last_hidden_state
            if states.ndim == 3:  # Class and register tokens come before the patches.
                registers = getattr(self._model.config, "num_register_tokens", 0)
                across = math.isqrt(states.shape[1] - registers)
                states = states[:, -(across**2) :].mT.unflatten(2, (across, across))
            cells = adaptive_avg_pool2d(states.float().cpu(), side).flatten(2).mT
            return self._unit(cells.flatten(0, 1)).reshape(cells.shape)

    def encode_texts(self, texts: Sequence[str]) -> Rows:
        with self._running(), _quietly():
            # SigLIP was trained on lower-case text, padded to full length.
            tokens = self._tokenizer(
                [text.lower() for text in texts],
                padding="max_length",
                truncation=True,
                split_special_tokens=True,
                max_length=self._model.config.text_config.max_position_embeddings,
                return_tensors="pt",
            ).to(self._device.name)
            return self._unit(self._model.get_text_features(**tokens).pooler_output)

    def logit_scale(self) -> float:
        """What the model's training multiplied image-text cosines by."""
        with self._running():
            return float(self._model.logit_scale.float().exp())

    def _features(
        self, prepared: Sequence[NDArray[Any]], depth: Stage
    ) -> dict[Stage, torch.Tensor]:
        outputs = self._outputs(prepared)
        return {Stage.LAST: outputs if self._checkpoint.reads_text else self._pooled(outputs)}

    def _outputs(self, prepared: Sequence[NDArray[Any]]) -> Any:
        """A vector in the texts' space if the model has one, or else its last layer's states."""
        inputs = self._inputs(prepared)
        with _quietly():
            if self._checkpoint.reads_text:
                return self._model.get_image_features(**inputs).pooler_output
            return self._model(**inputs).last_hidden_state

    def _inputs(self, prepared: Sequence[NDArray[Any]]) -> dict[str, torch.Tensor]:
        if self._is_naflex:
            counts = np.array([len(grid) * len(grid[0]) for grid in prepared])
            mask = np.arange(counts.max()) < counts[:, None]
            pixels = np.zeros((*mask.shape, prepared[0].shape[-1]), np.float32)
            pixels[mask] = np.concatenate([np.concatenate(grid) for grid in prepared])
            shapes = np.array([grid.shape[:2] for grid in prepared])
            others = {"pixel_attention_mask": mask.astype(np.int32), "spatial_shapes": shapes}
        else:
            pixels, others = np.stack(prepared), {}
        if self._checkpoint.masks_patches:  # It sorts the patches by this.
            patches = pixels[0, 0].size // self._model.config.patch_size**2
            others = {"noise": np.tile(np.arange(patches), (len(pixels), 1))}
        device = self._device.name
        values = {"pixel_values": torch.from_numpy(pixels).to(device, self._model.dtype)}
        return values | {name: torch.from_numpy(one).to(device) for name, one in others.items()}

    def _pooled(self, states: torch.Tensor) -> torch.Tensor:
        if states.ndim == 4:  # A convolutional feature map.
            return states.float().mean(dim=(2, 3))
        registers = self._checkpoint.registers_left_out
        first_token, mean_patch = states[:, 0].float(), states[:, 1 + registers :].float().mean(1)
        return torch.cat([normalize(first_token), normalize(mean_patch)], dim=1)

    def _unit(self, vectors: torch.Tensor) -> Rows:
        if not vectors.isfinite().all():
            advice = "" if self.precision == "float32" else "; try --precision float32"
            raise ValueError(f"its features are not finite in {self.precision}{advice}")
        return normalize(vectors.float()).cpu().numpy()

    @property
    def _vision(self) -> Any:
        return self._model.vision_model if self._checkpoint.reads_text else self._model

    @cached_property
    def _tokenizer(self) -> Any:
        return transformers.AutoTokenizer.from_pretrained(
            self._checkpoint.folder, trust_remote_code=False
        )

    @contextmanager
    def _running(self) -> Iterator[None]:
        with self._named_errors(), self._device.turn():
            yield

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        name = self._checkpoint.name
        try:
            yield
        except ModelError:
            raise
        except Exception as error:  # Each architecture fails in its own way.
            if is_out_of_memory(error) and self._device.kind != "cpu":
                raise ModelError(
                    f"The model {name} does not fit the free memory of {self._device.name}; "
                    "close what else uses it, or pass --device cpu."
                ) from error
            cause = first_sentence(error)
            raise ModelError(f"The model {name} cannot be run as an encoder: {cause}.") from error


def _load_processor(checkpoint: Checkpoint, size: int | None) -> Any:
    square: dict[str, Any] = {"size": {"height": size, "width": size}, "do_center_crop": False}
    # DINOv3's own processor needs torchvision, and ViT's takes the same steps and settings.
    stands_in = checkpoint.kind.startswith("dinov3") and not find_spec("torchvision")
    kind = transformers.ViTImageProcessorPil if stands_in else transformers.AutoImageProcessor
    return kind.from_pretrained(
        checkpoint.folder, trust_remote_code=False, **(square if size else {})
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """Hold back transformers' reports and bars."""
    logs: Any = transformers.logging
    with _one_at_a_time:
        verbosity = logs.get_verbosity()
        logs.set_verbosity_error()
        hook = logs.set_tqdm_hook(
            lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True})
        )
        try:
            yield
        finally:
            logs.set_tqdm_hook(hook)
            logs.set_verbosity(verbosity)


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
        tokens = self._embedded(prepared)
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

    def encode_patches(self, images: Sequence[NDArray[np.uint8]]) -> Iterator[Patches]:
        for _, alike in groupby(images, np.shape):
            with self._running():
                batches = self._device.in_batches(self._patches, list(alike))
            yield from chain.from_iterable(batches)

    def _patches(self, images: Sequence[NDArray[Any]]) -> Patches:
        blocks, tokens, found = self._model.encoder.layer, self._embedded(images), []
        for number in range(max(read := patch_blocks(len(blocks))) + 1):
            tokens = blocks[number](tokens)
            if number in read:
                found.append(_normalised(tokens[:, 1:]))
        patches = torch.stack(found, dim=1)
        return self._unit(patches.flatten(0, 2)).astype(np.float16).reshape(patches.shape)

    def _embedded(self, images: Sequence[NDArray[Any]]) -> Any:
        mean, deviation = self._levels
        pixels = torch.from_numpy(np.stack(images)).to(self._device.name)
        pixels = ((pixels - mean) / deviation).to(self._model.dtype)
        return self._vision.embeddings(pixels.permute(0, 3, 1, 2)).contiguous()

    @cached_property
    def _levels(self) -> torch.Tensor:
        """Each channel's mean, and then its deviation."""
        shares = [self._processor.image_mean, self._processor.image_std]
        return 255 * torch.tensor(shares, dtype=torch.float32, device=self._device.name)


def _normalised(patches: torch.Tensor) -> torch.Tensor:
    return layer_norm(patches.float(), patches.shape[-1:], eps=_EPSILON)


def _statistics(patches: torch.Tensor) -> list[torch.Tensor]:
    deviation, mean = torch.std_mean(_normalised(patches), dim=1, correction=0)
    return [mean, deviation]


class TorchDevice:
    """On CUDA each network has a stream of its own, so that several run at once."""

    def __init__(self, name: str) -> None:
        self.name, self.kind = name, torch.device(name).type
        self._turn, self._stream = _only_turn, None
        if self.kind == "cuda":
            self._turn, self._stream = threading.RLock(), torch.cuda.Stream(name)  # type: ignore[no-untyped-call]
        self._most_values: int | None = None

    def best_precision(self, allows_float16: bool) -> str:
        """16 bits only where native, since emulation is slow."""
        if self.kind == "cpu":
            # An older PyTorch has no public way to tell.
            has: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
            return "bfloat16" if has.get("avx512_bf16") else "float32"
        if self.kind == "cuda":
            with torch.cuda.device(self.name):
                if torch.cuda.is_bf16_supported(including_emulation=False):
                    return "bfloat16"
        return "float16" if allows_float16 else "float32"

    @contextmanager
    def turn(self) -> Iterator[None]:
        on_stream = torch.cuda.stream(self._stream) if self._stream else nullcontext()
        with self._turn, on_stream, torch.inference_mode():
            yield

    def in_batches(
        self, run: Callable[[Sequence[NDArray[Any]]], Result], inputs: Sequence[NDArray[Any]]
    ) -> list[Result]:
        """As large as the memory allows. A batch that does not fit is halved, for good."""
        results, each = [], max(map(np.size, inputs))
        self._most_values = self._most_values or self._values_that_fit()
        while inputs:
            batch = inputs[: min(max(1, self._most_values // each), _MOST_IN_A_BATCH)]
            try:
                results.append(run(batch))
                inputs = inputs[len(batch) :]
            except RuntimeError as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
                self._most_values = len(batch) // 2 * each
        return results

    def _values_that_fit(self) -> int:
        if self.kind == "cpu":
            return sys.maxsize
        if self.kind == "cuda":
            free, _ = torch.cuda.mem_get_info(self.name)
        else:
            free = torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
        return max(1, int(free * _SHARE_OF_FREE_MEMORY / _BYTES_PER_INPUT_VALUE))


def is_out_of_memory(error: Exception) -> bool:
    """MPS and CUDA's libraries raise a plain `RuntimeError`."""
    words = ("out of memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(word in str(error) for word in words)
