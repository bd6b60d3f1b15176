"""The text form of a site's factors, which every file format can store.

For example: "traffic signals (×1.4); a school nearby (×1.2)". Point queries import this module, so it is separate from
`factors`, which loads pandas.
"""

SEPARATOR = "; "


def format_factor(phrase: str, ratio: float) -> str:
    return f"{phrase} (×{ratio:g})"


def parse_factor_text(text: str) -> list[tuple[str, float]]:
    """Return the phrase and the ratio of each factor in `text`."""
    parts = (factor.removesuffix(")").rpartition(" (×") for factor in text.split(SEPARATOR) if factor)
    return [(phrase, float(ratio)) for phrase, _, ratio in parts]
