"""The cost of scoring a clip, and of context mining. It needs Linux and ffmpeg.

`time` compares the scoring time with the clip's duration, `memory` compares a 1-minute and a 10-minute clip, and
`poolers` compares each RoI pooler with the plain detector.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class CommandCost(NamedTuple):
    elapsed_s: float
    peak_memory_mb: float


def run_ffmpeg(*arguments, output_path):
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments), output_path], check=True)
    return output_path


def loop_video(video_path, repeat_count, output_path):
    return run_ffmpeg("-stream_loop", repeat_count - 1, "-i", video_path, "-c", "copy", output_path=output_path)


def measure_command(video_path):
    start = time.perf_counter()
    command = [sys.executable, "-m", "streetrisk", "clip", video_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return CommandCost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def print_timing(name, elapsed_s, duration_s):
    print(f"{name}: {elapsed_s:.1f} s for {duration_s:.1f} s of video, {elapsed_s / duration_s:.2f}× its duration")


def measure_scoring_time(video_path, temporary_directory):
    from fastapi.testclient import TestClient

    from streetrisk.api.app import create_app
    from streetrisk.progress import ignore_progress
    from streetrisk.service.clips.analysis import analyse_clip
    from streetrisk.service.context import Context
    from streetrisk.service.worker.process import run_worker
    from streetrisk.settings import Settings

    warm_up_path = run_ffmpeg("-i", video_path, "-t", 0.6, output_path=temporary_directory / "warm-up.mp4")
    with Context(Settings(data_dir=temporary_directory / "data")) as context:
        with warm_up_path.open("rb") as file:
            analyse_clip(context, file, ignore_progress)
        with video_path.open("rb") as file:
            start = time.perf_counter()
            duration_s = analyse_clip(context, file, ignore_progress).duration_s
            print_timing("Python, model loaded", time.perf_counter() - start, duration_s)
        with run_worker(context), TestClient(create_app(context), base_url="http://localhost") as client:
            start = time.perf_counter()
            assert client.post("/v1/clips?wait=600", files={"file": video_path.read_bytes()}).status_code == 200
            print_timing("API, model loaded", time.perf_counter() - start, duration_s)
    for repeat_count in (1, 4):
        looped_path = loop_video(video_path, repeat_count, temporary_directory / f"{repeat_count}.mp4")
        print_timing("Command, including start-up", measure_command(looped_path).elapsed_s, repeat_count * duration_s)


def measure_memory(video_path, temporary_directory):
    # Each minute has 3 s of the clip and is then static, so that the detector rarely runs.
    video_filter = "trim=0:3,fps=10,tpad=stop_mode=clone:stop_duration=57"
    short_path = temporary_directory / "1.mp4"
    run_ffmpeg("-i", video_path, "-vf", video_filter, "-preset", "ultrafast", output_path=short_path)
    short_mb = measure_command(short_path).peak_memory_mb
    long_mb = measure_command(loop_video(short_path, 10, temporary_directory / "10.mp4")).peak_memory_mb
    print(f"Peak memory: {short_mb:.0f} MB for 1 minute and {long_mb:.0f} MB for 10, {long_mb / short_mb:.2f}×")


def measure_poolers(video_path, _temporary_directory):
    """Time the worst case at the paper's size: all 300 regions are mined. The weights do not affect the time."""
    import torch

    from streetrisk.inference.clips.card import RoadUserConfig
    from streetrisk.inference.clips.detection.cadp import CadpDetector, ResNetBackbone, build_cadp_detector
    from streetrisk.inference.clips.video.reader import open_video_path

    with open_video_path(video_path) as video:
        rgb = next(video.iter_frames((1280, 720))).rgb
    torch.manual_seed(0)
    corners = torch.rand(300, 2) * torch.tensor([980, 520])
    regions = torch.cat([corners, corners + 16 + 60 * torch.rand(300, 2)], 1)
    detectors = {}
    for variant in ("plain", "cm", "acm"):
        model = build_cadp_detector(RoadUserConfig(variant), ResNetBackbone("resnet50"))
        model.rpn.register_forward_hook(lambda *_: ([regions], {}))
        detectors[variant] = CadpDetector(model, torch.device("cpu"))
    min_times_s = dict.fromkeys(detectors, float("inf"))
    for _ in range(3):
        for variant, detector in detectors.items():
            start = time.process_time()
            detector.detect_road_users(rgb)
            min_times_s[variant] = min(min_times_s[variant], time.process_time() - start)
    for variant, time_s in min_times_s.items():
        print(f"{variant}: {time_s:.2f} CPU seconds per frame, {time_s / min_times_s['plain']:.2f}× plain")


def main():
    benchmarks = {"time": measure_scoring_time, "memory": measure_memory, "poolers": measure_poolers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("video", type=Path, help="a 720p clip")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmarks[arguments.benchmark](arguments.video, Path(directory))


if __name__ == "__main__":
    main()
