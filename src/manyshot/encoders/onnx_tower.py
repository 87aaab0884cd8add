"""A built-in encoder on ONNX Runtime, which needs no PyTorch, and the cache of its graphs."""

import logging
import os
import string
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime
import platformdirs
from numpy.typing import NDArray
from PIL.Image import Image, Resampling

from manyshot.core.errors import InputError
from manyshot.core.items import fingerprint
from manyshot.core.replacing import replacing
from manyshot.core.streams import CORES, chunks
from manyshot.encoders.checkpoint import Checkpoint
from manyshot.encoders.tower import Patches, Rows, Stage
from manyshot.encoders.weights import Weights, resizing

logger = logging.getLogger(__name__)

_TOKENS_AT_ONCE = 300  # More would push a layer's activations out of the CPU's cache.
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
# Raise this when a graph that is built from the same weights would differ.
GRAPH_VERSION = 2
_ONLY_FATAL = 4

_Graph = Stage | Literal["text", "patches", "nearest"]


class OnnxTower:
    """DINOv2 or SigLIP on the CPU, as a `Tower`, in `int8` or `float32`.

    A batch gets one core, since several batches at once beat one that is spread over the cores.
    """

    def __init__(self, checkpoint: Checkpoint, size: int, precision: str) -> None:
        self._checkpoint, self._size, self.precision = checkpoint, size, precision
        self._weights = Weights(checkpoint)
        self._across: int = size // self._weights.config["patch_size"]
        self._sessions: dict[tuple[_Graph, int], onnxruntime.InferenceSession] = {}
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

    def encode_patches(self, images: Sequence[NDArray[np.uint8]]) -> Iterator[Patches]:
        edge = self._weights.config["patch_size"]
        side = self._weights.config["image_size"] // edge
        for pixels in images:
            rows, columns = len(pixels) // edge, len(pixels[0]) // edge
            inputs = {
                "pixels": pixels.reshape(rows, edge, columns, edge, 3),
                "down": resizing(side, rows).astype(np.float32),
                "across": resizing(side, columns).T.astype(np.float32),
            }
            (tokens,) = self._session("patches", 1).run(None, inputs)
            yield _unit(tokens[:, 1:]).astype(np.float16)

    def nearest_cosines(self, patches: Rows, known: Rows) -> Rows:
        (cosines,) = self._session("nearest", 1).run(None, {"rows": patches, "known": known})
        return np.asarray(cosines)

    def encode_cells(self, collages: Sequence[Image], side: int) -> Rows:
        along = np.repeat(np.eye(side), self._across // side, axis=1) * side / self._across
        pooling = np.pad(np.kron(along, along), ((0, 0), (1, 0))).astype(np.float32)
        prepared = [self.prepare(collage) for collage in collages]
        return _unit(self._run(prepared, Stage.LAST, pooling, CORES)[Stage.LAST])

    def encode_texts(self, texts: Sequence[str]) -> Rows:
        ids = siglip_tokens(self._weights, texts)
        session, step = self._session("text", CORES), max(1, _TOKENS_AT_ONCE // ids.shape[1])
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

    def _session(self, graph: _Graph, threads: int) -> onnxruntime.InferenceSession:
        with self._loading:
            if (graph, threads) not in self._sessions:
                size = self._size if isinstance(graph, Stage) else None
                recipe = self._checkpoint.revision, size, self.precision, graph
                session = load_graph(recipe, lambda: self._build(graph), threads)
                self._sessions[graph, threads] = session
            return self._sessions[graph, threads]

    def _build(self, graph: _Graph) -> bytes:
        from manyshot.encoders import graphs

        int8 = self.precision == "int8"
        match graph:
            case "text":
                return graphs.text_graph(Weights(self._checkpoint, "text"), int8)
            case "patches":
                return graphs.patch_graph(self._weights, int8)
            case "nearest":
                return graphs.nearest_graph(int8)
        return graphs.image_graph(self._weights, self._size, int8, graph)


def siglip_tokens(weights: Weights, texts: Sequence[str]) -> NDArray[np.int64]:
    """Texts as SigLIP was trained on them: lower case, without punctuation, padded to full length.

    The model's `tokenizer.json` is of no use, since it keeps some of the punctuation.
    """
    from sentencepiece import SentencePieceProcessor

    pieces = SentencePieceProcessor(
        model_proto=(weights.checkpoint.folder / "spiece.model").read_bytes()
    )
    length = weights.settings("tokenizer_config.json")["model_max_length"]
    ids = np.full((len(texts), length), pieces.eos_id(), np.int64)
    for row, text in zip(ids, texts, strict=True):
        words = text.lower().translate(_WITHOUT_PUNCTUATION).split()
        tokens = pieces.encode(" ".join(words))[: length - 1]
        row[: len(tokens)] = tokens
    return ids


def _unit(rows: Rows) -> Rows:
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True), np.float32)


def cache_folder() -> Path:
    given = os.environ.get("MANYSHOT_CACHE")
    return Path(given).expanduser() if given else platformdirs.user_cache_path("manyshot")


def load_graph(
    recipe: object, build: Callable[[], bytes], threads: int
) -> onnxruntime.InferenceSession:
    """`recipe` is all that the graph depends on. A file that does not load is built again."""
    path = cache_folder() / "graphs" / f"{fingerprint(GRAPH_VERSION, recipe)[:32]}.onnx"
    with suppress(Exception):  # The runtime's errors have no public base class.
        return _session(str(path), threads)
    graph = build()
    try:
        with replacing(path) as file:
            file.buffer.write(graph)
    except (OSError, InputError):
        logger.warning(
            "%s cannot be written, so each run builds its encoders again; set MANYSHOT_CACHE.",
            path.parent,
        )
    return _session(graph, threads)


def _session(graph: str | bytes, threads: int) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # For a program that loaded it before manyshot.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _ONLY_FATAL
    # Else one stage's threads would spin on the cores that the next stage needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
