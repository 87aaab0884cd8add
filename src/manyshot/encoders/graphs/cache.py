"""Loading a graph into ONNX Runtime, after building it if it is not yet on disk."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import onnxruntime
import platformdirs

from manyshot.errors import InputError
from manyshot.hashing import fingerprint
from manyshot.replacing import replacing

logger = logging.getLogger(__name__)

# Raise this when a graph that is built from the same weights would differ.
GRAPH_VERSION = 1
_ONLY_FATAL = 4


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
