import io
import subprocess

import numpy as np
import pytest

from streetrisk.errors import InvalidInputError, TooLargeError, UnsupportedFormatError
from streetrisk.inference.clips.video.reader import open_video
from tests.support.videos import encode_video, make_crossing_frames, make_frame, make_texture

NOISE_IMAGES = [make_texture(128, 96, seed) for seed in range(40)]


def make_timestamp_images(times_s):
    """Return images whose brightness encodes their time, at 100 levels per second."""
    return [np.full((96, 128, 3), round(20 + 100 * time_s), np.uint8) for time_s in times_s]


def read_frames(content):
    return list(open_video(io.BytesIO(content)).iter_frames((64, 48)))


def read_timestamps(content):
    return [(frame.rgb.mean() - 20) / 100 for frame in read_frames(content)]


@pytest.mark.parametrize(
    ("container", "codec", "rate_hz"),
    [
        ("mp4", "libx264", 30),
        ("mov", "mpeg4", 25),
        ("avi", "libx264", 12),
        ("avi", "mpeg4", 5),
        ("mp4", "mpeg4", 2),
        ("matroska", "libx264", 60),
        ("webm", "libvpx-vp9", 24),
    ],
)
def test_each_step_has_the_frame_on_display(container, codec, rate_hz):
    images = make_timestamp_images(np.arange(2 * rate_hz) / rate_hz)
    times_s = read_timestamps(encode_video(images, rate_hz, container, codec))
    assert len(times_s) >= min(19, 21 - 10 / rate_hz)
    assert times_s == pytest.approx([step * rate_hz // 10 / rate_hz for step in range(len(times_s))], abs=0.04)


def test_variable_frame_rate_is_resampled_by_timestamp():
    times_s = [0, 0.05, 0.1, 0.6, 0.65, 0.7, 1.0]
    content = encode_video(make_timestamp_images(times_s), container="matroska", times_s=times_s)
    assert read_timestamps(content) == pytest.approx([0, 0.1, 0.1, 0.1, 0.1, 0.1, 0.6, 0.7, 0.7, 0.7, 1.0], abs=0.03)


def test_duplicate_frame_has_the_capture_time_of_its_original():
    content = encode_video([NOISE_IMAGES[index // 4] for index in range(40)], rate_hz=30)
    capture_times_s = [frame.capture_time_s for frame in read_frames(content)]
    assert capture_times_s[3:] == pytest.approx([step * 3 // 4 * 4 / 30 for step in range(3, 14)], abs=0.001)


@pytest.mark.parametrize("rotation_deg", [90, 180, 270])
def test_rotation_and_pixel_aspect_ratio_match_ffmpeg(require_program, tmp_path, rotation_deg):
    def run_ffmpeg(*arguments):
        subprocess.run([require_program("ffmpeg"), "-v", "error", *arguments], cwd=tmp_path, check=True)
        return open_video(io.BytesIO((tmp_path / arguments[-1]).read_bytes()))

    # PyAV sets the rotation, because ffmpeg's option for it differs between versions.
    images = [make_texture(160, 96, seed=0, grain_px=32)] * 10
    (tmp_path / "source.mp4").write_bytes(encode_video(images, rotation_deg=rotation_deg))
    tagged_video = run_ffmpeg("-i", "source.mp4", "-c", "copy", "-aspect", "2:1", "tagged.mp4")
    rendered_video = run_ffmpeg("-i", "tagged.mp4", "rendered.mp4")
    assert (tagged_video.width, tagged_video.height) == ((192, 96) if rotation_deg == 180 else (96, 192))
    actual = next(tagged_video.iter_frames((64, 64))).rgb.astype(int)
    expected = next(rendered_video.iter_frames((64, 64))).rgb.astype(int)
    assert np.abs(actual - expected).mean() < 4


# The content is built on demand, so that collecting the tests encodes no video.
INVALID_FILES = {
    "empty": (lambda: b"", InvalidInputError, "empty"),
    "text": (lambda: b"not a video" * 100, UnsupportedFormatError, "not an MP4"),
    "truncated mp4": (lambda: encode_video(NOISE_IMAGES)[:-2000], InvalidInputError, "incomplete"),
    "truncated mkv": (
        lambda: encode_video(NOISE_IMAGES, container="matroska")[:20000],
        InvalidInputError,
        "incomplete",
    ),
    "truncated avi": (lambda: encode_video(NOISE_IMAGES, container="avi")[:20000], InvalidInputError, "incomplete"),
    "mpegts": (lambda: encode_video(NOISE_IMAGES, container="mpegts"), UnsupportedFormatError, "not an MP4"),
    "too short": (lambda: encode_video(NOISE_IMAGES[:2]), InvalidInputError, "lasts 0.20 s"),
    "1 Hz": (lambda: encode_video(NOISE_IMAGES[:9], rate_hz=1), InvalidInputError, "frame every 1.0 s"),
    "single frame": (lambda: encode_video(NOISE_IMAGES[:1], rate_hz=1), InvalidInputError, "frame every 1.0 s"),
    "too small": (lambda: encode_video([make_texture(32, 32, 0)] * 10), InvalidInputError, "32 × 32"),
    "too long": (
        lambda: encode_video(NOISE_IMAGES[:3], container="matroska", times_s=[0, 1, 1900]),
        TooLargeError,
        "30 minutes",
    ),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_invalid_file_is_rejected_before_decoding(case):
    build_content, error_type, message = INVALID_FILES[case]
    file = io.BytesIO(build_content())
    with pytest.raises(error_type, match=message):
        open_video(file)


@pytest.mark.parametrize("step_count", [20, 36])
def test_one_distinct_frame_per_second_is_rejected_despite_duplicates(step_count):
    images = make_crossing_frames(is_crash=True, step_count=step_count)
    with pytest.raises(InvalidInputError, match="2 distinct frames per second") as error:
        read_frames(encode_video([images[step // 10 * 10] for step in range(step_count)]))
    assert error.value.code == "frame_rate_too_low"
    assert len(read_frames(encode_video([images[step // 5 * 5] for step in range(step_count)]))) == step_count


def test_static_scene_with_a_clock_overlay_and_a_lighting_change_is_accepted():
    scene = make_frame()
    images = [scene // (2 if step < 25 else 1) for step in range(60)]
    for step, rgb in enumerate(images):
        rgb[8:24, 8:16] = 255 * (step // 10 % 2)
    assert len(read_frames(encode_video(images))) == 60


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nother.mp4\n#EXT-X-ENDLIST\n",
    ],
    ids=["ffconcat", "hls"],
)
def test_playlist_is_rejected(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp4").write_bytes(encode_video(NOISE_IMAGES))
    (tmp_path / "list.mp4").write_text(playlist)
    with (tmp_path / "list.mp4").open("rb") as file, pytest.raises(UnsupportedFormatError, match="playlist"):
        open_video(file)


@pytest.mark.parametrize("container", ["mp4", "matroska", "avi"])
def test_corrupt_bytes_yield_frames_or_an_input_error(container):
    original = encode_video(NOISE_IMAGES[:12], container=container)
    rng = np.random.default_rng(0)
    rejection_count = 0
    for _ in range(60):
        # In the header, anywhere, or in the trailer.
        offset = rng.choice([rng.integers(900), rng.integers(len(original)), len(original) - rng.integers(900)])
        content = bytearray(original)
        content[offset : offset + 24] = rng.bytes(24)
        try:
            assert read_frames(content)
        except InvalidInputError:
            rejection_count += 1
    assert rejection_count > 0
