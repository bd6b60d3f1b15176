"""Validation of a video file, and its decoding as a stream of upright frames at a fixed rate and size."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from streetrisk.arrays import UInt8Array
from streetrisk.errors import InvalidInputError, TooLargeError, UnsupportedFormatError
from streetrisk.inference.clips.video.duplicate_frames import (
    MAX_FRAME_INTERVAL_S,
    THUMBNAIL_SIZE,
    DuplicateFrameDetector,
    LowFrameRateDetector,
)
from streetrisk.inference.clips.video.frames import FRAME_RATE_HZ, Frame, compute_working_size

MAX_DURATION_S = 30 * 60
MIN_DURATION_S = 0.5
MAX_PIXELS = 8192 * 4320
_MAX_FRAME_COUNT = MAX_DURATION_S * 120
_MIN_SIDE_PX = 64
_MAX_ASPECT_RATIO = 6
# FFmpeg detects the format from the content, and its playlist formats would open any file or URL that they name.
_CONTAINER_OPTIONS = {"format_whitelist": "mov,avi,matroska", "protocol_whitelist": "none"}
# Containers round timestamps to as much as a millisecond.
_TIMESTAMP_TOLERANCE_S = 0.002


@dataclass(frozen=True)
class Video:
    """A validated video. `width` and `height` are the display size: after rotation, with square pixels."""

    file: IO[bytes]
    width: int
    height: int
    duration_s: float

    def iter_frames(self, size: tuple[int, int] | None = None, rate_hz: float = FRAME_RATE_HZ) -> Iterator[Frame]:
        """Yield the frame that is on display at each step of `rate_hz`.

        `size` is (width, height), and defaults to the models' working size. A video whose frames are mostly
        duplicates raises `InvalidInputError` after its last frame.
        """
        size = size or compute_working_size(self.width, self.height)
        rgb_reformatter = VideoReformatter()
        thumbnail_reformatter = VideoReformatter()
        duplicate_detector = DuplicateFrameDetector()
        low_rate_detector = LowFrameRateDetector()
        step = 0
        for source_frame, start_s, end_s in self._decode_frames():
            grey_frame = thumbnail_reformatter.reformat(source_frame, *THUMBNAIL_SIZE, "gray", interpolation="AREA")
            thumbnail = grey_frame.to_ndarray().astype(np.int16)
            low_rate_detector.add_frame(thumbnail, start_s)
            capture_time_s = duplicate_detector.estimate_capture_time_s(thumbnail, start_s)
            rgb = None
            while step / rate_hz < end_s - _TIMESTAMP_TOLERANCE_S:
                if rgb is None:
                    rgb = _convert_to_upright_rgb(source_frame, size, rgb_reformatter)
                yield Frame(step / rate_hz, capture_time_s, rgb)
                step += 1
        if low_rate_detector.is_frame_rate_too_low:
            raise _create_frame_rate_error("consists mostly of duplicate frames")

    def _decode_frames(self) -> Iterator[tuple[av.VideoFrame, float, float]]:
        """Yield each source frame with the start and end of its display, in seconds from the first frame."""
        pending_frame = None
        pending_start_s = 0.0
        first_timestamp_s = 0.0
        with _open_video_stream(self.file) as (container, stream):
            stream.cctx.thread_type = "AUTO"
            for frame in container.decode(stream):
                if frame.is_corrupt:
                    raise _create_corrupt_video_error(f"a frame at {pending_start_s:.1f} s is corrupt")
                # AVI stores only decoding timestamps, and the decoder assigns those in display order.
                ticks = frame.dts if container.format.name == "avi" else frame.pts
                if ticks is None or stream.time_base is None:
                    timestamp_s = first_timestamp_s + pending_start_s + 1 / float(stream.guessed_rate or FRAME_RATE_HZ)
                else:
                    timestamp_s = float(ticks * stream.time_base)
                if pending_frame is None:
                    first_timestamp_s = timestamp_s
                time_s = timestamp_s - first_timestamp_s
                if pending_frame is not None and time_s > pending_start_s:
                    _check_length(time_s)
                    yield pending_frame, pending_start_s, time_s
                pending_frame = frame
                pending_start_s = max(pending_start_s, time_s)
        if pending_frame is not None:
            yield pending_frame, pending_start_s, pending_start_s + 2 * _TIMESTAMP_TOLERANCE_S


def open_video(file: IO[bytes]) -> Video:
    """Validate the container, size, duration and frame rate of `file`. Only the first frame is decoded."""
    if file.seek(0, io.SEEK_END) == 0:
        raise InvalidInputError("The file is empty.", code="empty_file")
    duration_s, frame_interval_s = _measure_timing(file)
    width, height = _read_display_size(file)
    if min(width, height) < max(_MIN_SIDE_PX, max(width, height) / _MAX_ASPECT_RATIO):
        raise InvalidInputError(
            f"The video is {width} × {height} pixels. Its short side must be at least {_MIN_SIDE_PX} pixels, "
            f"and at least 1/{_MAX_ASPECT_RATIO} of its long side.",
            code="video_too_small",
        )
    if duration_s < MIN_DURATION_S:
        raise InvalidInputError(
            f"The video lasts {duration_s:.2f} s. The minimum duration is {MIN_DURATION_S} s.", code="video_too_short"
        )
    if frame_interval_s > MAX_FRAME_INTERVAL_S:
        raise _create_frame_rate_error(f"has one frame every {frame_interval_s:.1f} s")
    return Video(file, width, height, round(duration_s, 3))


@contextmanager
def open_video_path(path: Path) -> Iterator[Video]:
    """Open and validate the video at `path`. Input errors, also from the `with` body, are prefixed with `path`."""
    with path.open("rb") as file:
        try:
            yield open_video(file)
        except InvalidInputError as error:
            raise error.with_prefix(f"{path}: ") from error


def _read_display_size(file: IO[bytes]) -> tuple[int, int]:
    with _open_video_stream(file) as (container, stream):
        frame = next(container.decode(stream), None)
        if frame is None:
            raise _create_corrupt_video_error("no frame can be decoded")
        width = round(frame.width * (stream.sample_aspect_ratio or 1))
        return (frame.height, width) if _get_quarter_turn_count(frame) % 2 else (width, frame.height)


def _measure_timing(file: IO[bytes]) -> tuple[float, float]:
    """Return the duration of the video track and its median frame interval, in seconds.

    Both are measured from the packets, because a header may omit the duration, or overstate that of a truncated file.
    """
    with _open_video_stream(file) as (container, stream):
        if stream.cctx.width * stream.cctx.height > MAX_PIXELS:
            raise TooLargeError(
                f"The video is {stream.cctx.width} × {stream.cctx.height} pixels, and the limit is 8K. Scale it down.",
                code="video_resolution_too_high",
            )
        video_start_s = np.inf
        video_end_s = 0.0
        file_end_s = 0.0
        frame_times_s: list[float] = []
        for packet in container.demux():
            ticks = packet.dts if packet.pts is None else packet.pts
            if ticks is None or packet.time_base is None:
                continue
            packet_end_s = float((ticks + (packet.duration or 0)) * packet.time_base)
            file_end_s = max(file_end_s, packet_end_s)
            if packet.stream_index != stream.index or packet.is_discard:
                continue
            if packet.is_corrupt:
                raise _create_corrupt_video_error(f"a packet at {packet_end_s:.1f} s is corrupt")
            frame_times_s.append(float(ticks * packet.time_base))
            video_start_s = min(video_start_s, frame_times_s[-1])
            video_end_s = max(video_end_s, packet_end_s)
            _check_length(video_end_s - video_start_s, len(frame_times_s))
        header_duration_s = (container.duration or 0) / av.time_base
        if container.format.name == "avi" and stream.time_base:
            header_duration_s = float(stream.frames * stream.time_base)
    if file_end_s < header_duration_s - 1:
        raise _create_corrupt_video_error(
            f"its header declares {header_duration_s:.1f} s, and its data ends at {file_end_s:.1f} s"
        )
    duration_s = max(video_end_s - video_start_s, 0.0)
    if len(frame_times_s) < 2:
        return duration_s, duration_s
    # The median, because a motion-triggered camera leaves long gaps in an otherwise adequate frame rate.
    return duration_s, float(np.median(np.diff(sorted(frame_times_s))))


def _check_length(duration_s: float, frame_count: int = 0) -> None:
    if duration_s > MAX_DURATION_S + 1 or frame_count > _MAX_FRAME_COUNT:
        raise TooLargeError(
            f"The video is longer than {MAX_DURATION_S // 60} minutes or {_MAX_FRAME_COUNT:,} frames. "
            "Split it into shorter clips.",
            code="video_too_long",
        )


@contextmanager
def _open_video_stream(file: IO[bytes]) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Open the main video stream of `file`, and translate the FFmpeg errors that the block raises."""
    file.seek(0)
    try:
        container = av.open(file, "r", container_options=_CONTAINER_OPTIONS)
    except (av.FFmpegError, OSError, EOFError) as error:
        raise UnsupportedFormatError(
            "The file is not an MP4, MOV, AVI, MKV or WebM video, or it is damaged or incomplete. "
            "A playlist or a link is not supported: provide the video file itself."
        ) from error
    with container:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
            raise UnsupportedFormatError("The file has no video track.", code="missing_video_track")
        if stream.codec_context is None:
            raise UnsupportedFormatError(
                "The video's codec is not supported. Export it as H.264.", code="unsupported_codec"
            )
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS + 2**20)}
        try:
            yield container, stream
        except av.FFmpegError as error:
            raise _create_corrupt_video_error("decoding failed") from error


def _convert_to_upright_rgb(frame: av.VideoFrame, size: tuple[int, int], reformatter: VideoReformatter) -> UInt8Array:
    """Scale and rotate `frame` to the upright `size` (width, height)."""
    quadrant = _get_quarter_turn_count(frame)
    width, height = size[::-1] if quadrant % 2 else size
    scaled_frame = reformatter.reformat(frame, width, height, "rgb24", interpolation="AREA")
    return np.ascontiguousarray(np.rot90(scaled_frame.to_ndarray(), quadrant), dtype=np.uint8)


def _get_quarter_turn_count(frame: av.VideoFrame) -> int:
    """Return the display rotation as a count of counterclockwise 90° rotations, from 0 to 3."""
    return round(frame.rotation / 90) % 4


def _create_corrupt_video_error(reason: str) -> InvalidInputError:
    return InvalidInputError(
        f"The video is damaged or incomplete: {reason}. Copy or export it again.", code="damaged_video"
    )


def _create_frame_rate_error(reason: str) -> InvalidInputError:
    return InvalidInputError(
        f"The video {reason}, and tracking needs at least 2 distinct frames per second. "
        "Export it from the camera at a higher frame rate.",
        code="frame_rate_too_low",
    )
