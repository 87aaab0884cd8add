"""Where an encoder runs, and in which precision. Only trying a GPU imports PyTorch."""

import ctypes
import platform
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np

from manyshot.core.errors import InputError, first_sentence
from manyshot.core.options import AUTO, Hardware
from manyshot.core.terminal import SaidOnce, quietly
from manyshot.encoders.checkpoint import Checkpoint
from manyshot.encoders.tower import Tower

CPU = "cpu"
_WITH_QUICK_INT8 = {"AVX2", "X86_V3", "ASIMD", "NEON"}
_ON_ONNX_RUNTIME = (AUTO, "int8", "float32")
_NEEDED = ("torch", "transformers")


ANY_HARDWARE = Hardware()


def require_possible(hardware: Hardware, name: str, is_built_in: bool) -> None:
    """Refuse what would work on no machine."""
    if hardware.precision == "int8" and hardware.device not in (AUTO, CPU):
        raise InputError(
            f"--precision int8 runs only on a CPU, and not with --device {hardware.device}."
        )
    if hardware.precision == "int8" and not is_built_in:
        raise InputError(
            f"--precision int8 is only for the encoders of local and local:fast, not {name}."
        )
    if hardware.precision == "float16" and hardware.device == CPU:
        raise InputError("--precision float16 needs a GPU; on a CPU, choose float32.")


def choose_device(hardware: Hardware, notes: SaidOnce | None = None) -> str:
    """The device that was asked for, or else the best that works, by PyTorch's name for it."""
    if hardware.rules_out_a_gpu:
        return CPU
    if (device := hardware.device) != AUTO:
        if fault := lacking_for(device) or fault_of(device):
            raise InputError(f"--device {device} cannot be used: {fault}.")
        return device
    gpu = find_gpu()
    fault = gpu and (lacking_for(gpu) or fault_of(gpu))
    if gpu and not fault:
        return gpu
    if hardware.precision == "float16":
        raise InputError(f"--precision float16 needs a GPU, and {fault or 'none was found'}.")
    if fault and notes:
        note = f"This machine's GPU is not used, since {fault}. --device cpu hides this note."
        notes.say("unused GPU", note)
    return CPU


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
    from manyshot.encoders.torch_tower import StagedTower

    return StagedTower(checkpoint, size, device, precision)


def cpu_instructions() -> list[str]:
    extensions = np.show_config("dicts")["SIMD Extensions"]
    return [*extensions.get("baseline", ()), *extensions.get("found", ())]


def _cpu_precision() -> str:
    return "int8" if _WITH_QUICK_INT8 & {*cpu_instructions()} else "float32"


@cache
def find_gpu() -> str | None:
    """PyTorch's name for this machine's GPU, if the system reports one."""
    if sys.platform == "darwin":
        return "mps" if platform.machine() == "arm64" else None
    # Most AMD processors have graphics that ROCm cannot use, so only its build is a sign of one.
    has_rocm = Path("/dev/kfd").exists() and "hip" in _built_for()
    return "cuda" if has_rocm or _nvidia_cards() else None


def lacking_for(device: str) -> str | None:
    """What is yet to be installed for the device, as a clause."""
    if absent := next((name for name in _NEEDED if not find_spec(name)), None):
        return f"{absent} is not installed; in manyshot's source folder, run pip install '.[local]'"
    if device.startswith("cuda") and not _built_for():
        return "this PyTorch is built for CPUs only; install a CUDA build from pytorch.org"
    return None


def fault_of(device: str) -> str | None:
    """Why PyTorch cannot compute there, as a clause."""
    try:
        with quietly():  # PyTorch's own warning of an old card takes a dozen lines.
            import_module("transformers")
            return _tried(device)
    except Exception as error:  # Drivers and libraries each fail in their own way.
        return f"PyTorch cannot use it ({first_sentence(error)})"


def _tried(device: str) -> str | None:
    import torch

    wanted = torch.device(device)
    if wanted.type == "mps" and not torch.backends.mps.is_available():
        return "PyTorch finds no Apple GPU"
    if wanted.type == "cuda" and (wanted.index or 0) >= (cards := torch.cuda.device_count()):
        return f"the last card is cuda:{cards - 1}" if cards else "PyTorch finds no CUDA card"
    try:
        # PyTorch calls a card available even when its build has no code for that card.
        ones = torch.ones(8, 8, device=wanted)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        major, minor = torch.cuda.get_device_capability(wanted)
        return (
            f"the {torch.cuda.get_device_name(wanted)}, of compute capability {major}.{minor}, is "
            f"too old or too new for PyTorch {torch.__version__}; pytorch.org has other builds"
        )
    return None


def _nvidia_cards() -> int:
    """The driver's count, which heeds CUDA_VISIBLE_DEVICES."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    cards = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(cards)) else cards.value


def _built_for() -> set[str]:
    """Of `cuda` and `hip`. `torch.version` is run alone, since its package takes seconds."""
    package = find_spec("torch")
    if not package or not package.origin:
        return set()
    spec = spec_from_file_location("version", Path(package.origin).with_name("version.py"))
    if not spec or not spec.loader:
        return set()
    spec.loader.exec_module(version := module_from_spec(spec))
    return {kind for kind in ("cuda", "hip") if getattr(version, kind, None)}
