"""What this machine can run a network on, and in which precision."""

from manyshot.errors import needs_extra

with needs_extra("local", "The local labeler"):
    import torch


def choose_hardware() -> tuple[str, str]:
    """The device, and the precision: 16 bits only where native, since emulation is slow."""
    if torch.cuda.is_available():
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return "cuda", "bfloat16" if has_bfloat16 else "float16"
    if torch.backends.mps.is_available():
        return "mps", "float16"
    return "cpu", "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"


def is_int8_fastest() -> bool:
    """Without AVX-512 VNNI, PyTorch multiplies 8-bit matrices in a plain loop."""
    return choose_hardware()[0] == "cpu" and torch.cpu._is_vnni_supported()
