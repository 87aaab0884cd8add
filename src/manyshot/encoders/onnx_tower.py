"""A built-in encoder on ONNX Runtime, which needs no PyTorch."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession
from PIL.Image import Image, Resampling
from tokenizers import Tokenizer

from manyshot.encoders.checkpoint import Checkpoint
from manyshot.encoders.graphs.cache import load_graph
from manyshot.encoders.graphs.weights import Weights
from manyshot.encoders.stages import Stage
from manyshot.encoders.tower import Rows
from manyshot.streams import CORES, chunks

_TOKENS_AT_ONCE = 300  # More would push a layer's activations out of the CPU's cache.


class OnnxTower:
    """DINOv2 or SigLIP on the CPU, as a `Tower`, in `int8` or `float32`.

    A batch gets one core, since several batches at once beat one that is spread over the cores.
    """

    def __init__(self, checkpoint: Checkpoint, size: int, precision: str) -> None:
        self._checkpoint, self._size, self.precision = checkpoint, size, precision
        self._weights = Weights(checkpoint)
        self._across: int = size // self._weights.config["patch_size"]
        self._sessions: dict[tuple[Stage | None, int], InferenceSession] = {}
        self._loading = threading.Lock()

    def prepare(self, image: Image) -> NDArray[np.uint8]:
        return np.asarray(image.resize((self._size, self._size), Resampling.BICUBIC))

    def encode_images(
        self, prepared: Sequence[NDArray[Any]], depth: Stage = Stage.LAST, alone: bool = False
    ) -> dict[Stage, Rows]:
        pooling = np.zeros((2, 1 + self._across**2), np.float32)
        pooling[0, 0], pooling[1, 1:] = 1, 1 / self._across**2  # The class token; the patches.
        found = self._run(prepared, depth, pooling, CORES if alone else 1)
        if Stage.LAST in found:
            found[Stage.LAST] = _unit(found[Stage.LAST])
        return {stage: _unit(rows.reshape(len(rows), -1)) for stage, rows in found.items()}

    def encode_cells(self, collages: Sequence[Image], side: int) -> Rows:
        along = np.repeat(np.eye(side), self._across // side, axis=1) * side / self._across
        pooling = np.pad(np.kron(along, along), ((0, 0), (1, 0))).astype(np.float32)
        prepared = [self.prepare(collage) for collage in collages]
        return _unit(self._run(prepared, Stage.LAST, pooling, CORES)[Stage.LAST])

    def encode_texts(self, texts: Sequence[str]) -> Rows:
        ids = np.array([one.ids for one in self._tokenizer.encode_batch(list(texts))], np.int64)
        session, step = self._session(None, CORES), max(1, _TOKENS_AT_ONCE // ids.shape[1])
        rows = [session.run(None, {"ids": np.stack(some)})[0] for some in chunks(ids, step)]
        return _unit(np.concatenate(rows))

    def logit_scale(self) -> float:
        return float(np.exp(self._weights["logit_scale"]).item())

    def _run(
        self, prepared: Sequence[NDArray[Any]], depth: Stage, pooling: Rows, threads: int
    ) -> dict[Stage, Rows]:
        """Each stage's features, as (images, vectors, width)."""
        found: dict[Stage, list[Rows]] = {stage: [] for stage in Stage if stage <= depth}
        for some in chunks(prepared, max(1, _TOKENS_AT_ONCE // self._across**2)):
            inputs = {"pixels": np.stack(some)}
            for stage, rows in found.items():
                if stage is Stage.LAST and not self._checkpoint.reads_text:
                    inputs["pooling"] = pooling
                features, *following = self._session(stage, threads).run(None, inputs)
                rows.append(features)
                inputs = {"tokens": following[0]} if following else {}
        return {stage: np.concatenate(rows) for stage, rows in found.items()}

    def _session(self, stage: Stage | None, threads: int) -> InferenceSession:
        """Of an image stage, or with None, of the text tower."""
        with self._loading:
            if (stage, threads) not in self._sessions:
                size = None if stage is None else self._size
                recipe = self._checkpoint.revision, size, self.precision, stage
                session = load_graph(recipe, lambda: self._build(stage), threads)
                self._sessions[stage, threads] = session
            return self._sessions[stage, threads]

    def _build(self, stage: Stage | None) -> bytes:
        from manyshot.encoders.graphs.towers import image_graph, text_graph

        if stage is None:
            return text_graph(Weights(self._checkpoint, "text"), self.precision == "int8")
        return image_graph(self._weights, self._size, self.precision == "int8", stage)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """SigLIP was trained on text that is padded to full length, and reads the last token."""
        settings = self._weights.settings("tokenizer_config.json")
        length, padding = settings["model_max_length"], settings["pad_token"]
        tokenizer = Tokenizer.from_file(str(self._checkpoint.folder / "tokenizer.json"))
        tokenizer.enable_truncation(length)
        tokenizer.enable_padding(length=length, pad_id=tokenizer.token_to_id(padding))
        return tokenizer


def _unit(rows: Rows) -> Rows:
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True), np.float32)
