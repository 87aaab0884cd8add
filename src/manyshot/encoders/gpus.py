"""Whether there is a GPU, and a PyTorch that can use it. Only `fault_of` imports PyTorch."""

import ctypes
import platform
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

from manyshot.errors import first_sentence
from manyshot.terminal import quietly

_NEEDED = ("torch", "transformers")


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
