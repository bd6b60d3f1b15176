import pytest
import torch

from streetrisk.inference.runtime import autocast_bfloat16


@pytest.mark.parametrize(
    ("capabilities", "enabled", "expected"),
    [
        ({"avx512_bf16": True}, True, True),
        ({"avx512_bf16": True}, False, False),
        ({"avx512_bf16": False}, True, False),
        ({"neon": True}, True, False),
    ],
)
def test_cpu_autocast_needs_native_bfloat16(monkeypatch, capabilities, enabled, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    with autocast_bfloat16(torch.device("cpu"), enabled=enabled):
        assert torch.is_autocast_enabled("cpu") == expected
