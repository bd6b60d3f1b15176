"""Copy-paste augmentation: signs and signals are cut from close-ups, and pasted into scenes at a realistic size."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from streetrisk.training.detector.datasets import LABELS, LabelledImage, Outline
from streetrisk.training.detector.synthesis.canvas import CANVAS_PX, Canvas, sample_log_uniform
from streetrisk.training.detector.synthesis.hard_negatives import draw_generic_road_sign, draw_notice_board

_MIN_SOURCE_SIDE_PX = 22
_MAX_CUTOUT_SIDE_PX = 128
_SIGN_PROBABILITIES = {"traffic_sign": 0.4, "traffic_light": 0.22, "crossing_sign": 0.23, "stop_sign": 0.15}
_OUTLINES: tuple[Outline, ...] = ("rectangle", "ellipse", "diamond", "octagon")


class SignCutouts:
    """The signs and signals of a set of images, as RGBA cutouts."""

    def __init__(self, images: Iterable[LabelledImage]) -> None:
        self._cutouts_by_label: dict[str, list[Image.Image]] = defaultdict(list)
        for image in images:
            label_set = image.label_set
            if not label_set.outlines:
                continue
            rgb_image = image.load_rgb()
            for box, class_name in zip(image.boxes_xyxy, image.class_names, strict=True):
                if (box[2:] - box[:2]).max() < _MIN_SOURCE_SIDE_PX:
                    continue
                cutout = rgb_image.crop(tuple(box.tolist()))
                cutout.thumbnail((_MAX_CUTOUT_SIDE_PX, _MAX_CUTOUT_SIDE_PX))
                _apply_outline(cutout, label_set.outlines[class_name])
                self._cutouts_by_label[label_set.class_labels[class_name]].append(cutout)

    def paste_sign(self, canvas: Canvas, rng: np.random.Generator) -> None:
        label = rng.choice(list(_SIGN_PROBABILITIES), p=list(_SIGN_PROBABILITIES.values()))
        if cutouts := self._cutouts_by_label[label]:
            _paste_cutout(canvas, cutouts[rng.integers(len(cutouts))], LABELS.index(label), rng)


def paste_hard_negative(canvas: Canvas, rng: np.random.Generator) -> None:
    if rng.random() < 0.4:
        _paste_cutout(canvas, draw_generic_road_sign(rng), LABELS.index("traffic_sign"), rng)
    else:
        _paste_cutout(canvas, draw_notice_board(rng), None, rng)


def paste_background_patch(canvas: Canvas, rng: np.random.Generator) -> None:
    """Paste a sign-shaped patch of background, so that the model can't detect signs by their pasted edges."""
    side = int(rng.integers(24, 120))
    top, left = rng.integers(0, CANVAS_PX - side, 2)
    region = np.s_[top : top + side, left : left + side]
    if _contains_sign(canvas, region):
        return
    pixels = canvas.pixels[region] * rng.uniform(0.6, 1.4, 3)
    patch = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    _apply_outline(patch, _OUTLINES[rng.integers(len(_OUTLINES))])
    _paste_cutout(canvas, patch, None, rng)


def _contains_sign(canvas: Canvas, region: tuple[slice, slice]) -> bool:
    instance_ids = np.unique(canvas.instance_ids[region])
    labels = (LABELS[canvas.label_ids[instance_id - 1]] for instance_id in instance_ids if instance_id)
    return any(label in _SIGN_PROBABILITIES for label in labels)


def _apply_outline(image: Image.Image, outline: Outline) -> None:
    """Make `image` transparent outside `outline`, in place."""
    alpha = Image.new("L", (100, 100), 255 if outline == "rectangle" else 0)
    draw = ImageDraw.Draw(alpha)
    if outline == "ellipse":
        draw.ellipse((0, 0, 99, 99), fill=255)
    elif outline == "diamond":
        draw.regular_polygon((50, 50, 54), n_sides=4, rotation=45, fill=255)
    elif outline == "octagon":
        draw.regular_polygon((50, 50, 54), n_sides=8, fill=255)
    image.putalpha(alpha.resize(image.size))


def _paste_cutout(canvas: Canvas, cutout: Image.Image, label_id: int | None, rng: np.random.Generator) -> None:
    """Paste `cutout` at a random size and position, unless it would cover a sign. `label_id=None` is background."""
    scale = sample_log_uniform(rng, 13, 75) / max(cutout.size)
    foreshortening = rng.uniform(0.55, 1.1)
    width = max(round(cutout.width * scale * foreshortening), 4)
    height = max(round(cutout.height * scale), 4)
    if label_id != LABELS.index("stop_sign") and rng.random() < 0.5:
        cutout = ImageOps.mirror(cutout)
    cutout = cutout.rotate(rng.normal(0, 3), Image.Resampling.BILINEAR)
    cutout = cutout.resize((width, height), Image.Resampling.LANCZOS)

    # A larger sign is nearer, so it appears higher above the horizon.
    top = int(np.clip(canvas.horizon_row - height * rng.uniform(0.2, 4), 0, CANVAS_PX - height))
    left = int(rng.integers(0, CANVAS_PX - width))
    region = np.s_[top : top + height, left : left + width]
    if _contains_sign(canvas, region):
        return
    if rng.random() < 0.7:
        pole_left = left + width // 2
        pole_right = pole_left + max(height // 12, 1)
        pole_bottom = top + int(height * rng.uniform(3, 5))
        canvas.pixels[top + height // 2 : pole_bottom, pole_left:pole_right] = rng.uniform(30, 150)

    rgba = np.asarray(cutout, np.float32)
    rgb = rgba[..., :3]
    alpha = rgba[..., 3:] / 255
    brightness = rng.uniform(0.55, 1.15)
    haze = rng.uniform(0, 0.15) * (canvas.pixels[region].mean((0, 1)) - rgb)
    canvas.pixels[region] += alpha * (rgb * brightness + haze - canvas.pixels[region])
    if label_id is not None:
        canvas.instance_ids[region][alpha[..., 0] > 0.5] = canvas.add_instance(label_id)
