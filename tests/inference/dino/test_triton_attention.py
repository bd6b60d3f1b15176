"""Without a GPU, the kernel runs in Triton's interpreter, and is compiled for an H100 but not launched."""

import importlib
import itertools

import pytest
import torch

from streetrisk.inference.dino.deformable_attention import EmbeddingBagSampler
from tests.support.devices import DEVICES

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.slow

SHAPES = [(7, 40), (4, 20), (2, 1), (1, 1)]


@pytest.fixture
def import_kernel_module(monkeypatch):
    """Import a new copy of the module, since Triton chooses between compiler and interpreter at import time."""

    def import_for_device(device):
        monkeypatch.setenv("TRITON_INTERPRET", "1" if device == "cpu" else "0")
        spec = importlib.util.find_spec("streetrisk.inference.dino.triton_attention")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return import_for_device


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("reference_size", "channels", "dtype"), [(2, 32, torch.float32), (4, 12, torch.float32), (4, 16, torch.float16)]
)
def test_kernel_matches_the_portable_sampler(import_kernel_module, device, reference_size, channels, dtype):
    torch.manual_seed(0)
    batch_size = 2
    query_count = 45
    head_count = 2
    point_count = 3
    sample_count = len(SHAPES) * point_count
    token_count = sum(height * width for height, width in SHAPES)
    values = torch.randn(batch_size, token_count, head_count, channels).to(device, dtype)
    offsets = (torch.randn(batch_size, query_count, head_count * sample_count * 2) * 3).to(device, dtype)
    offsets[0, 0] *= 1e3
    logits = (torch.randn(batch_size, query_count, head_count, sample_count) * 3 + 100).to(device, dtype)
    # The encoder's reference points are the same for every image.
    references = torch.rand(1 if reference_size == 2 else batch_size, query_count, reference_size).to(device)
    expected = EmbeddingBagSampler.from_values(values, SHAPES, point_count).attend(offsets, logits, references)
    actual = import_kernel_module(device).TritonSampler(values, SHAPES, point_count).attend(offsets, logits, references)
    assert expected.abs().mean() > 0.05
    torch.testing.assert_close(actual, expected.to(dtype), atol=1e-4 if dtype == torch.float32 else 2e-3, rtol=0)


@pytest.mark.parametrize(("reference_size", "pointer_type"), [(2, "*fp16"), (4, "*fp32")])
def test_kernel_compiles_for_sm_90(import_kernel_module, tmp_path, monkeypatch, reference_size, pointer_type):
    from triton.backends.compiler import GPUTarget

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    module = import_kernel_module("cuda")
    kernel = module.deformable_attention_kernel
    runtime_types = [pointer_type, pointer_type, pointer_type, "*fp32", "*i32", pointer_type, "i32", "i32"]
    signature = dict(itertools.zip_longest(kernel.arg_names, runtime_types, fillvalue="constexpr"))
    source = triton.compiler.ASTSource(kernel, signature, module.build_kernel_constants(8, 32, 4, 4, reference_size))
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"enable_fp_fusion": True})
    assert "sm_90" in compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
