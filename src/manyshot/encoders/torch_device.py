"""One network's share of a PyTorch device: its turn, its precision and the size of its batches."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from manyshot.errors import needs_extra

with needs_extra("local", "An encoder on PyTorch"):
    import torch

Result = TypeVar("Result")

# Generous: for each number of its input, SigLIP needs about half of this in float32.
_BYTES_PER_INPUT_VALUE = 100
_SHARE_OF_FREE_MEMORY = 0.25  # Two networks run at once, and other programs may come.
_MOST_IN_A_BATCH = 256
# One network already takes every core of a CPU, and MPS is not safe for threads.
_only_turn = threading.RLock()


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
