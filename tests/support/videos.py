"""Synthetic videos of textured blocks that move over a textured road."""

import io
from fractions import Fraction

import av
import cv2
import numpy as np

from streetrisk.inference.clips.detection.road_users import LABELS, RoadUserDetections

FRAME_SIZE = (640, 360)
_BLOCK_SIZE = (64, 36)
# Blocks alternate between a saturated red channel and a saturated blue channel.
_BLOCK_CHANNELS = (0, 2)
_CONTACT_STEP = 20
_MILLISECOND = Fraction(1, 1000)


def make_texture(width, height, seed, grain_px=8):
    """Return smooth grey noise `[height, width, 3]`."""
    shape = (height // grain_px + 1, width // grain_px + 1, 1)
    noise = np.random.default_rng(seed).integers(30, 200, shape, np.uint8)
    return cv2.resize(noise.repeat(3, 2), (width, height), interpolation=cv2.INTER_CUBIC)


def make_frame(*corners, pan_px=0, seed=0):
    """Draw a block at each top-left corner on the road `seed`, with the camera panned `pan_px` to the right."""
    width, height = FRAME_SIZE
    block_width, block_height = _BLOCK_SIZE
    rgb = make_texture(2 * width, height, seed, grain_px=16)
    for index, corner in enumerate(corners):
        x, y = map(round, corner)
        block = rgb[y : y + block_height, x : x + block_width]
        block[:] = make_texture(block_width, block_height, seed=index + 10)
        block[..., _BLOCK_CHANNELS[index % 2]] = 255
    return np.ascontiguousarray(rgb[:, pan_px : pan_px + width])


def make_crossing_frames(is_crash, step_count=36, slide_px=(6, 5)):
    """Return 10 Hz frames of two blocks on perpendicular paths.

    If `is_crash`, they collide at 2 s and slide to a halt from `slide_px` per step. Otherwise one passes well ahead.
    """
    frames = []
    first_corner = np.array([20.0, 190])
    second_corner = np.array([330.0, 6 if is_crash else -110])
    for step in range(step_count):
        is_second_visible = 0 <= second_corner[1] < 320
        frames.append(make_frame(first_corner, second_corner) if is_second_visible else make_frame(first_corner))
        if is_crash and step >= _CONTACT_STEP:
            shift = np.array(slide_px) * max(1 - (step - _CONTACT_STEP) / 8, 0)
            first_corner += shift
            second_corner += shift
        else:
            first_corner += (12.5, 0)
            second_corner += (0, 8)
    return frames


class BlockDetector:
    """A road-user detector that finds the blocks by their colours."""

    def detect_road_users(self, rgb):
        boxes = []
        for channel in _BLOCK_CHANNELS:
            mask = rgb[..., channel].astype(int) - rgb[..., 1] > 30
            x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
            if width > 0:
                boxes.append([x, y, x + width, y + height])
        scores = np.full(len(boxes), 0.99, np.float32)
        label_ids = np.full(len(boxes), LABELS.index("car"))
        return RoadUserDetections(np.array(boxes, np.float32).reshape(-1, 4), scores, label_ids)


def encode_video(images, rate_hz=10, container="mp4", codec="libx264", times_s=None, rotation_deg=0, **codec_options):
    """Return a video file's bytes. `times_s` sets a variable frame rate."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", container) as output:
        stream = output.add_stream(codec, rate_hz, codec_options)
        # An encoder's output depends on its thread count, which by default depends on the machine.
        stream.cctx.thread_count = 1
        if rotation_deg:
            stream.set_display_rotation(rotation_deg)
        if times_s:
            stream.cctx.time_base = _MILLISECOND
        for index, rgb in enumerate(images):
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            if index == 0:
                stream.cctx.width = frame.width
                stream.cctx.height = frame.height
            if times_s:
                frame.pts = round(times_s[index] * 1000)
                frame.time_base = _MILLISECOND
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return buffer.getvalue()


def track_blocks(images):
    """Return the tracker's snapshot for each of the 10 Hz `images`."""
    from streetrisk.inference.clips.tracking.tracker import track_frames
    from streetrisk.inference.clips.video.frames import Frame

    frames = (Frame(step / 10, step / 10, rgb) for step, rgb in enumerate(images))
    return [snapshot for _, snapshot in track_frames(frames, BlockDetector(), key_frame_interval=4)]


def write_labelled_clips(directory, rows):
    """Write a data set with a `labels.csv`. Each row is (video bytes, accident time or "", fold)."""
    directory.mkdir()
    lines = ["file,accident_time_s,fold"]
    for index, (content, accident_s, fold) in enumerate(rows):
        (directory / f"{index}.mp4").write_bytes(content)
        lines.append(f"{index}.mp4,{accident_s},{fold}")
    (directory / "labels.csv").write_text("\n".join(lines))
    return directory


def write_cadp_dataset(root, real_data, frame_numbers_by_split):
    """Write frames of the one annotated CADP clip in the published layout, as one video for each split."""
    source_directory = real_data / "clips" / "cadp_1407"
    annotations = (source_directory / "1407.txt").read_text()
    frame_directories = {}
    for video_id, split in enumerate(frame_numbers_by_split, start=1):
        frame_directories[split] = root / "extracted_frames" / f"{video_id:06}"
        frame_directories[split].mkdir(parents=True)
        (root / "annotations" / split).mkdir(parents=True)
        (root / "annotations" / split / f"{video_id}.txt").write_text(annotations)
    with av.open(source_directory / "1407.mp4") as container:
        for number, frame in enumerate(container.decode(video=0)):
            for split, frame_numbers in frame_numbers_by_split.items():
                if number in frame_numbers:
                    frame.to_image().save(frame_directories[split] / f"{number}.jpg", quality=90)
    return root


def replace_detr(monkeypatch):
    """Make the shipped clip model use `BlockDetector`, which needs no download and loads instantly."""
    monkeypatch.setattr("streetrisk.inference.clips.model_files.DetrDetector", lambda _device: BlockDetector())
