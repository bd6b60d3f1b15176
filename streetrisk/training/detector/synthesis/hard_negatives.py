"""Synthetic signs that resemble stop and crossing signs, but are neither.

The label sets have almost none. Without them, the model takes any red sign for a stop sign, and any blue one for a
crossing sign.
"""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_RED = (200, 30, 35)
_BLUE = (25, 80, 175)
_WHITE = (235, 235, 235)
_BLACK = (30, 30, 30)
_GREEN = (20, 120, 60)
_YELLOW = (230, 190, 30)
_PINK = (210, 70, 130)
# Repeated entries are drawn more often.
_BOARD_COLOURS = (_RED, _RED, _RED, _BLUE, _BLUE, _WHITE, _BLACK, _GREEN, _YELLOW, _PINK)
_SIGN_TYPES = ("no_entry", "no_entry", "no_entry", "give_way", "round_arrow", "square_arrow")
_ARROW_POLYGON = [(50, 15), (74, 48), (58, 48), (58, 85), (42, 85), (42, 48), (26, 48)]
_CHARACTERS = list(string.ascii_uppercase + string.digits)


def draw_generic_road_sign(rng: np.random.Generator) -> Image.Image:
    """Draw a no-entry sign, a give-way sign, or a blue sign with an arrow."""
    sign = Image.new("RGBA", (100, 100))
    draw = ImageDraw.Draw(sign)
    sign_type = _SIGN_TYPES[rng.integers(len(_SIGN_TYPES))]
    if sign_type == "no_entry":
        draw.ellipse((0, 0, 99, 99), fill=_RED, outline=_WHITE, width=int(rng.integers(0, 4)))
        draw.rectangle((14, 41, 85, 58), fill=_WHITE)
        return sign
    if sign_type == "give_way":
        draw.polygon([(0, 0), (99, 0), (50, 99)], fill=_WHITE, outline=_RED, width=12)
        return sign
    draw_background = draw.ellipse if sign_type == "round_arrow" else draw.rectangle
    draw_background((0, 0, 99, 99), fill=_BLUE, outline=_WHITE, width=2)
    draw.polygon(_ARROW_POLYGON, fill=_WHITE)
    return sign.rotate(90 * int(rng.integers(4)))


def draw_notice_board(rng: np.random.Generator) -> Image.Image:
    """Draw a board that resembles a shop sign, a street name or a house number."""
    width = int(rng.integers(70, 220))
    background = _BOARD_COLOURS[rng.integers(len(_BOARD_COLOURS))]
    foreground = _RED if background == _WHITE else _WHITE
    board = Image.new("RGBA", (width, 100), background)
    draw = ImageDraw.Draw(board)
    line_count = int(rng.integers(0, 4))
    if rng.random() < 0.4:
        draw.rectangle((2, 2, width - 3, 97), outline=foreground, width=3)
    if not line_count:
        start_deg, end_deg = rng.uniform(0, 360, 2)
        logo_box = (width / 2 - 30, 20, width / 2 + 30, 80)
        draw.arc(logo_box, start_deg, end_deg, fill=foreground, width=int(rng.integers(6, 25)))
    for line_index in range(line_count):
        font_size = rng.uniform(0.35, 0.7) * 100 / line_count
        character_count = max(int(width / font_size * 1.3), 1)
        text = "".join(rng.choice(_CHARACTERS, character_count))
        centre = (width / 2, (line_index + 0.5) * 100 / line_count)
        draw.text(centre, text, foreground, ImageFont.load_default(font_size), anchor="mm", stroke_width=1)
    return board
