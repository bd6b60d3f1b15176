"""A parser of numbers in the common national formats."""

import numpy as np
import pandas as pd

from streetrisk.arrays import FloatArray

_SIMPLE_DECIMAL = r"-?[0-9]{1,20}(\.[0-9]+)?"
_FLOAT = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?"
_ACCOUNTING_NEGATIVE = r"^\((.*)\)$|^(.*)-$"  # (12) or 12-
_ONE_DIGIT_GROUP = r"-?[1-9]\d{0,2}[.,]\d{3}"  # 418,241
_SEVERAL_DIGIT_GROUPS = r"-?\d{1,3}((\.\d{3}){2,}|(,\d{3}){2,})"  # 1,418,241
_POINT_GROUPED_DECIMAL = r"-?\d{1,3}(\.\d{3})+,\d*"  # 1.418,24
_COMMA_GROUPED_DECIMAL = r"-?\d{1,3}(,\d{3})+\.\d*"  # 1,418.24


def parse_numbers(text: pd.Series, *, expect_thousands: bool = False) -> FloatArray:
    """Parse a column of text. The result is NaN where a cell is not a finite number.

    A single comma or point is a decimal mark. With `expect_thousands`, for values such as metres on a national grid,
    it is a thousands separator if nearly all cells have the form 418,241.
    """
    if not expect_thousands and text.str.fullmatch(_SIMPLE_DECIMAL).all():
        return np.asarray(text.astype("float64[pyarrow]"), np.float64)
    text = text.str.normalize("NFKC")
    text = text.str.replace("[\\s'’°]", "", regex=True)
    text = text.str.replace("[−–]", "-", regex=True)
    text = text.str.replace(_ACCOUNTING_NEGATIVE, r"-\1\2", regex=True)
    is_grouped_integer = text.str.fullmatch(_SEVERAL_DIGIT_GROUPS)
    if expect_thousands:
        may_be_grouped = is_grouped_integer | text.str.fullmatch(_ONE_DIGIT_GROUP)
        if may_be_grouped.sum() > 0.9 * (text != "").sum():
            is_grouped_integer = may_be_grouped
    text = text.mask(is_grouped_integer, text.str.replace("[.,]", "", regex=True))
    text = text.mask(text.str.fullmatch(_POINT_GROUPED_DECIMAL), text.str.replace(".", ""))
    text = text.mask(text.str.fullmatch(_COMMA_GROUPED_DECIMAL), text.str.replace(",", ""))
    text = text.str.replace(",", ".")
    numbers = text.where(text.str.fullmatch(_FLOAT)).astype("float64")
    return np.asarray(numbers.where(np.isfinite(numbers)), np.float64)
