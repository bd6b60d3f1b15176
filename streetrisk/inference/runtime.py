"""Device selection, numeric precision and input normalisation, shared by all models."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from streetrisk.errors import InvalidInputError

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_AMPERE_COMPUTE_CAPABILITY = (8, 0)


def select_device(name: str = "auto") -> torch.device:
    """Return the device `name`. For `auto`, return the GPU if there is one, and otherwise the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise InvalidInputError(
            f"STREETRISK_DEVICE is {name}, but torch finds no GPU. Set it to cpu or auto.", code="gpu_not_found"
        )
    return torch.device(name)


def autocast_bfloat16(device: torch.device, *, enabled: bool = True) -> torch.autocast:
    """Autocast to bfloat16 if `device` supports it natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and is_native)


def autocast_float16(device: torch.device) -> torch.autocast:
    """Autocast to float16 on a GPU, and keep float32 on a CPU.

    STRIDE's model needs the three mantissa bits that float16 has over bfloat16.
    """
    return torch.autocast(device.type, enabled=device.type == "cuda")


@contextmanager
def disable_tf32_convolutions() -> Iterator[None]:
    """Run cuDNN convolutions in IEEE float32. By default they round their inputs to a 10-bit mantissa."""
    settings = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    previous_precision = settings.fp32_precision
    settings.fp32_precision = "ieee"
    try:
        yield
    finally:
        settings.fp32_precision = previous_precision


@cache
def is_triton_supported(device: torch.device) -> bool:
    """Check Triton's requirements: the package (Linux only), an Ampere or later GPU, and a C compiler."""
    return (
        device.type == "cuda"
        and find_spec("triton") is not None
        and torch.cuda.get_device_capability(device) >= _AMPERE_COMPUTE_CAPABILITY
        and any(map(shutil.which, ("gcc", "clang")))
    )


def normalise_images(images: Tensor) -> Tensor:
    """Convert uint8 images `[B, 3, H, W]` to float32, standardised with ImageNet's mean and deviation."""
    mean = torch.tensor(_IMAGENET_MEAN, device=images.device).view(3, 1, 1)
    std = torch.tensor(_IMAGENET_STD, device=images.device).view(3, 1, 1)
    return images.float().div_(255).sub_(mean).div_(std)
