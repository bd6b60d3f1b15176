"""Checks STRIDE's model on a GPU against the reference outputs, then times it against its `transformers` peer.

    python benchmarks/gpu.py [--height 1800 --width 5990]

Weights and images are seeded and synthetic. It needs only torch, torchvision and transformers, and fails on a mismatch.
"""

import argparse
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.exact_model import build_baseline_model, write_reference_checkpoint
from streetrisk.inference import load_stride_checkpoint
from streetrisk.inference.dino import deformable_attention
from tests.support.stride_reference import compute_query_errors, read_reference_case

# The largest median error on boxes and on logits, and the largest relative error of the count.
TOLERANCES = {"float32": (1e-4, 1e-3, 0.005), "float16": (2e-3, 5e-2, 0.02)}


def select_precision(precision):
    return torch.autocast("cuda", enabled=precision == "float16")


def matches_reference(model, case, precision):
    """Compare with a reference case. Decoding starts from its anchors, since rounding reorders near-tied proposals."""
    image, lon_lat, expected = read_reference_case(case, "cuda")
    with select_precision(precision):
        pyramid = model.encode(model.backbone(image))
        queries = model.build_queries(expected["anchors"].cuda().view(1, -1, 4))
        predictions, _ = model.decoder(queries, pyramid.tokens, pyramid.shapes)
        count = model(image, lon_lat).collisions.item()
    box_error = compute_query_errors(predictions[-1].boxes, expected["boxes"]).median().item()
    logit_error = compute_query_errors(predictions[-1].logits, expected["logits"]).median().item()
    count_error = abs(count / expected["collisions"].item() - 1)
    print(f"{case} in {precision}: boxes {box_error:.1e}, logits {logit_error:.1e}, count {count_error:.2%}")
    errors = (box_error, logit_error, count_error)
    return all(error < limit for error, limit in zip(errors, TOLERANCES[precision], strict=True))


def measure_seconds(label, run_model, precision):
    """Return the median duration of five runs, after two warm-up runs."""
    torch.cuda.reset_peak_memory_stats()
    durations_s = []
    for _ in range(7):
        start = time.perf_counter()
        with select_precision(precision):
            run_model()
        torch.cuda.synchronize()
        durations_s.append(time.perf_counter() - start)
    median_s = statistics.median(durations_s[2:])
    print(f"{label} in {precision}: {median_s * 1000:.0f} ms, {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")
    return median_s


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=int, default=1800)
    parser.add_argument("--width", type=int, default=5990)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as directory:
        checkpoint_path = Path(directory) / "checkpoint.pth"
        write_reference_checkpoint(checkpoint_path)
        model = load_stride_checkpoint(checkpoint_path).cuda()
    matches = [matches_reference(model, case, precision) for precision in TOLERANCES for case in ("case_a", "case_b")]

    images = torch.randn(1, 3, arguments.height, arguments.width, device="cuda")
    run_streetrisk = partial(model, images, torch.tensor([[-74.1, 4.6]], device="cuda"))
    run_baseline = partial(build_baseline_model(None).cuda(), images)
    for precision in TOLERANCES:
        with patch.object(deformable_attention, "is_triton_supported", return_value=False):
            measure_seconds("streetrisk without the kernel", run_streetrisk, precision)
        streetrisk_s = measure_seconds("streetrisk", run_streetrisk, precision)
        baseline_s = measure_seconds("transformers", run_baseline, precision)
        print(f"{baseline_s / streetrisk_s:.2f}× the speed of transformers in {precision}")
    if not all(matches):
        sys.exit("The GPU's outputs don't match the reference.")


if __name__ == "__main__":
    main()
