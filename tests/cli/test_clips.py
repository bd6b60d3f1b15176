import json

import pytest

from tests.support.videos import encode_video, make_crossing_frames, replace_detr


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_command_and_route_return_the_same_analysis(post_job, run_cli, settings, tmp_path, monkeypatch):
    replace_detr(monkeypatch)
    content = encode_video(make_crossing_frames(is_crash=False, step_count=6), container="webm", codec="libvpx")
    video_path = tmp_path / "clip.webm"
    video_path.write_bytes(content)
    exit_code, stdout, _ = run_cli(settings, "clip", video_path, "--json", "--draw", tmp_path / "curve.png")
    assert exit_code == 0
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(stdout).items() <= post_job("/v1/clips", content).json().items()
    _, stdout, _ = run_cli(settings, "clip", video_path)
    assert "No crash detected in 0.6 s" in stdout


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["clip.mp4"], "overwrite"),
        (["curve.jpg"], "at most one"),
        (["first.png", "second.PNG"], "at most one"),
        (["missing/curve.png"], "does not exist"),
    ],
)
def test_invalid_draw_path_is_rejected(run_cli, embedded_settings, tmp_path, names, message):
    video_path = tmp_path / "clip.mp4"
    video_path.touch()
    flags = [f"--draw={tmp_path / name}" for name in names]
    exit_code, _, stderr = run_cli(embedded_settings, "clip", video_path, *flags)
    assert exit_code != 0
    assert message in stderr
