"""Time STRIDE's model against the `transformers` two-stage Deformable DETR of the same size, in float32 on the CPU.

    python benchmarks/exact_model.py [--height 1800 --width 5990]

Each model runs in its own process, on a synthetic image with seeded weights. The baseline needs 15 GB of memory.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))


def write_reference_checkpoint(path):
    from tests.support.stride_reference import generate_reference_tensors, save_checkpoint

    save_checkpoint(path, generate_reference_tensors())


def build_stride_model(checkpoint_path):
    from streetrisk.inference import load_stride_checkpoint

    model = load_stride_checkpoint(checkpoint_path)
    return lambda images: model(images, torch.tensor([[-74.1, 4.6]]))


def build_baseline_model(_):
    from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection, ResNetConfig

    config = DeformableDetrConfig(
        backbone_config=ResNetConfig(out_features=["stage2", "stage3", "stage4"]),
        two_stage=True,
        with_box_refine=True,
        num_queries=900,
        two_stage_num_proposals=900,
        encoder_ffn_dim=2048,
        decoder_ffn_dim=2048,
        num_labels=28,
    )
    return DeformableDetrForObjectDetection(config).eval()


def measure_inference(build_model, checkpoint_path, height, width):
    """Return the seconds for one image, after a warm-up, and the process's peak resident memory in GB."""
    torch.manual_seed(0)
    model = build_model(checkpoint_path)
    with torch.inference_mode():
        model(torch.randn(1, 3, 256, 512))
        images = torch.randn(1, 3, height, width)
        start = time.perf_counter()
        model(images)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--height", type=int, default=1800)
    parser.add_argument("--width", type=int, default=5990)
    arguments = parser.parse_args()
    durations_s = {}
    with tempfile.TemporaryDirectory() as directory:
        checkpoint_path = Path(directory) / "checkpoint.pth"
        run_in_new_process(write_reference_checkpoint, checkpoint_path)
        for name, build_model in (("streetrisk", build_stride_model), ("baseline", build_baseline_model)):
            durations_s[name], peak_gb = run_in_new_process(
                measure_inference, build_model, checkpoint_path, arguments.height, arguments.width
            )
            print(f"{name}: {durations_s[name]:.1f} s, {peak_gb:.2f} GB", flush=True)
    speedup = durations_s["baseline"] / durations_s["streetrisk"]
    print(f"{speedup:.2f}× the baseline's speed, on {torch.get_num_threads()} threads")


if __name__ == "__main__":
    main()
