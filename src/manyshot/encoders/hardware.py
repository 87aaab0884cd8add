"""Where an encoder runs, and in which precision."""

from dataclasses import dataclass

import numpy as np

from manyshot.encoders.checkpoint import Checkpoint
from manyshot.encoders.tower import Tower

AUTO = "auto"
_WITH_QUICK_INT8 = {"AVX2", "X86_V3", "ASIMD", "NEON"}


@dataclass(frozen=True)
class Hardware:
    """What the user asked for. The fields are named as the options are."""

    device: str = AUTO
    precision: str = AUTO


ANY_HARDWARE = Hardware()


def load_tower(
    checkpoint: Checkpoint, size: int | None, is_built_in: bool, hardware: Hardware
) -> Tower:
    """A built-in encoder runs on ONNX Runtime, and any other on PyTorch."""
    if is_built_in and size:
        from manyshot.encoders.onnx_tower import OnnxTower

        precision = _cpu_precision() if hardware.precision == AUTO else hardware.precision
        return OnnxTower(checkpoint, size, precision)
    from manyshot.encoders.torch_tower import TorchTower

    return TorchTower(checkpoint, size)


def cpu_instructions() -> list[str]:
    extensions = np.show_config("dicts")["SIMD Extensions"]
    return [*extensions.get("baseline", ()), *extensions.get("found", ())]


def _cpu_precision() -> str:
    return "int8" if _WITH_QUICK_INT8 & {*cpu_instructions()} else "float32"
