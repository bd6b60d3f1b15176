"""Rendering of the score plot and the annotated video. This module does not import torch."""

import io
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from streetrisk.atomic_write import write_atomically
from streetrisk.inference.clips.card import ClipCard
from streetrisk.inference.clips.detection.road_users import LABELS
from streetrisk.inference.clips.results import FrameResult

ScoreCurve = Sequence[tuple[float, float]]
"""Pairs of (time_s, score)."""

_HIGHLIGHT_COLOUR = "#e0182d"
_TRACK_COLOUR = "#35c4ff"
_TEXT_COLOUR = "#1c2430"
_GRID_COLOUR = "#c9cfd8"
_PLOT_SIZE = (1200, 400)
_PLOT_FONT_SIZE_PX = 18
_VIDEO_FONT_SIZE_PX = 11
_VIDEO_PLOT_HEIGHT_PX = 96
_VIDEO_PLOT_WINDOW_S = 20
_MIN_LABELLED_BOX_WIDTH_PX = 36
_TICK_INTERVALS_S = (0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600)
_MAX_TICK_COUNT = 8


def render_plot_png(curve: ScoreCurve, duration_s: float, threshold: float, accident_time_s: float | None) -> bytes:
    buffer = io.BytesIO()
    _draw_plot(curve, (0, duration_s), threshold, accident_time_s, _PLOT_SIZE, _PLOT_FONT_SIZE_PX).save(buffer, "PNG")
    return buffer.getvalue()


def write_annotated_video(
    results: Iterable[FrameResult], path: Path, card: ClipCard, duration_s: float
) -> Iterator[FrameResult]:
    """Yield `results` unchanged while encoding them as an MP4, which appears at `path` after the last one."""
    assert card.forecaster
    rate_hz = card.forecaster.rate_hz
    curve: deque[tuple[float, float]] = deque(maxlen=_VIDEO_PLOT_WINDOW_S * rate_hz)
    with (
        write_atomically(path) as temporary_path,
        av.open(temporary_path, "w", "mp4", options={"movflags": "faststart"}) as container,
    ):
        stream = container.add_stream("libx264", rate_hz, {"preset": "veryfast"})
        for step, result in enumerate(results):
            curve.append((result.frame.time_s, result.score))
            frame = _draw_video_frame(result, curve, card.threshold, duration_s)
            if step == 0:
                stream.cctx.width = frame.width
                stream.cctx.height = frame.height
            container.mux(stream.encode(frame))
            yield result
        container.mux(stream.encode(None))


def _draw_video_frame(result: FrameResult, curve: ScoreCurve, threshold: float, duration_s: float) -> av.VideoFrame:
    """Draw the frame with its tracks, above a plot of the recent scores."""
    image = _draw_tracks(result, threshold)
    start_s = curve[0][0]
    time_range_s = (start_s, min(start_s + _VIDEO_PLOT_WINDOW_S, duration_s))
    plot = _draw_plot(curve, time_range_s, threshold, None, (image.width, _VIDEO_PLOT_HEIGHT_PX), _VIDEO_FONT_SIZE_PX)
    return av.VideoFrame.from_ndarray(np.vstack([np.asarray(image, np.uint8), np.asarray(plot, np.uint8)]), "rgb24")


def _draw_tracks(result: FrameResult, threshold: float) -> Image.Image:
    image = Image.fromarray(result.frame.rgb)
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(_VIDEO_FONT_SIZE_PX)
    for track_id, state in zip(result.snapshot.track_ids, result.snapshot.states, strict=True):
        is_involved = result.score >= threshold and track_id in result.involved_track_ids
        box = state["box"].tolist()
        draw.rectangle(box, outline=_HIGHLIGHT_COLOUR if is_involved else _TRACK_COLOUR, width=3 if is_involved else 1)
        if is_involved or box[2] - box[0] > _MIN_LABELLED_BOX_WIDTH_PX:
            caption = f"{LABELS[int(state['label_id'])]} {track_id}"
            draw.text(box[:2], caption, "white", font, anchor="lb", stroke_width=1, stroke_fill=_TEXT_COLOUR)
    return image


def _draw_plot(
    curve: ScoreCurve,
    time_range_s: tuple[float, float],
    threshold: float,
    accident_time_s: float | None,
    size: tuple[int, int],
    font_size_px: int,
) -> Image.Image:
    image = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(font_size_px)
    start_s, end_s = time_range_s
    left = 3 * font_size_px
    right = image.width - 2 * font_size_px
    top = 1.5 * font_size_px
    bottom = image.height - 2 * font_size_px
    label_margin_px = font_size_px / 2

    def to_pixels(time_s: float, score: float) -> tuple[float, float]:
        return float(np.interp(time_s, time_range_s, (left, right))), bottom + score * (top - bottom)

    for score in (0, threshold, 1):
        _, y = to_pixels(start_s, score)
        draw.line([(left, y), (right, y)], _GRID_COLOUR)
        draw.text((left - label_margin_px, y), f"{score:.2g}", _TEXT_COLOUR, font, anchor="rm")
    draw.text(to_pixels(end_s, threshold), "threshold", _TEXT_COLOUR, font, anchor="rb")

    tick_interval_s = next(
        interval_s for interval_s in _TICK_INTERVALS_S if (end_s - start_s) / interval_s <= _MAX_TICK_COUNT
    )
    first_tick_s = np.ceil(start_s / tick_interval_s) * tick_interval_s
    for time_s in np.arange(first_tick_s, end_s, tick_interval_s).tolist():
        x, _ = to_pixels(time_s, 0)
        draw.text((x, bottom + label_margin_px), f"{time_s:g} s", _TEXT_COLOUR, font, anchor="mt")

    if accident_time_s is not None:
        marker_top = to_pixels(accident_time_s, 1)
        draw.line([to_pixels(accident_time_s, 0), marker_top], _TEXT_COLOUR, width=2)
        anchor = "ld" if accident_time_s < (start_s + end_s) / 2 else "rd"
        draw.text(marker_top, f"accident at {accident_time_s:.1f} s", _TEXT_COLOUR, font, anchor=anchor)
    draw.line([to_pixels(*point) for point in curve], _HIGHLIGHT_COLOUR, width=font_size_px // 5, joint="curve")
    return image
