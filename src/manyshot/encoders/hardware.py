"""Where an encoder runs, and in which precision."""

import logging
from dataclasses import dataclass
from functools import cache

import numpy as np

from manyshot.encoders import gpus
from manyshot.encoders.checkpoint import Checkpoint
from manyshot.encoders.tower import Tower
from manyshot.errors import InputError

logger = logging.getLogger(__name__)

AUTO, CPU = "auto", "cpu"
_WITH_QUICK_INT8 = {"AVX2", "X86_V3", "ASIMD", "NEON"}
_ON_ONNX_RUNTIME = (AUTO, "int8", "float32")


@dataclass(frozen=True)
class Hardware:
    """What the user asked for. The fields are named as the options are."""

    device: str = AUTO
    precision: str = AUTO

    @property
    def rules_out_a_gpu(self) -> bool:
        return self.device == CPU or self.precision == "int8"

    def check(self, name: str, is_built_in: bool) -> None:
        """Refuse what would work on no machine."""
        if self.precision == "int8" and self.device not in (AUTO, CPU):
            raise InputError(
                f"--precision int8 runs only on a CPU, and not with --device {self.device}."
            )
        if self.precision == "int8" and not is_built_in:
            raise InputError(
                f"--precision int8 is only for the encoders of local and local:fast, not {name}."
            )
        if self.precision == "float16" and self.device == CPU:
            raise InputError("--precision float16 needs a GPU; on a CPU, choose float32.")


ANY_HARDWARE = Hardware()


def choose_device(hardware: Hardware) -> str:
    """The device that was asked for, or else the best that works, by PyTorch's name for it."""
    if hardware.rules_out_a_gpu:
        return CPU
    if (device := hardware.device) != AUTO:
        if fault := gpus.lacking_for(device) or gpus.fault_of(device):
            raise InputError(f"--device {device} cannot be used: {fault}.")
        return device
    gpu = gpus.find_gpu()
    fault = gpu and (gpus.lacking_for(gpu) or gpus.fault_of(gpu))
    if gpu and not fault:
        return gpu
    if hardware.precision == "float16":
        raise InputError(f"--precision float16 needs a GPU, and {fault or 'none was found'}.")
    if fault:
        warn_of_unused_gpu(fault)
    return CPU


@cache
def warn_of_unused_gpu(fault: str) -> None:
    """Once, since it is about the machine and no one run."""
    logger.warning("This machine's GPU is not used, since %s. --device cpu hides this note.", fault)


def load_tower(
    checkpoint: Checkpoint, size: int | None, is_built_in: bool, hardware: Hardware
) -> Tower:
    """A built-in encoder on a CPU runs on ONNX Runtime, and all else on PyTorch."""
    device, precision = choose_device(hardware), hardware.precision
    if not (is_built_in and size):
        from manyshot.encoders.torch_tower import TorchTower

        tower = TorchTower(checkpoint, size, device, precision)
        tower.refuse_if_random()
        return tower
    if device == CPU and precision in _ON_ONNX_RUNTIME:
        from manyshot.encoders.onnx_tower import OnnxTower

        return OnnxTower(checkpoint, size, _cpu_precision() if precision == AUTO else precision)
    from manyshot.encoders.staged_tower import StagedTower

    return StagedTower(checkpoint, size, device, precision)


def cpu_instructions() -> list[str]:
    extensions = np.show_config("dicts")["SIMD Extensions"]
    return [*extensions.get("baseline", ()), *extensions.get("found", ())]


def _cpu_precision() -> str:
    return "int8" if _WITH_QUICK_INT8 & {*cpu_instructions()} else "float32"
