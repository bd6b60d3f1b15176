import pytest

from streetrisk.errors import InvalidInputError
from streetrisk.geo.crashes.options import CrashOptions

# The defaults as a queued job stores them.
STORED_DEFAULTS = {
    **dict.fromkeys(["crs", "layer", "x", "y", "id", "date", "date_format", "sample", "only", "period", "encoding"]),
    "pedestrian": [],
    "fatal": [],
    "serious": [],
    "part": False,
}


def test_stored_job_parameters_round_trip():
    assert CrashOptions().model_dump() == STORED_DEFAULTS
    assert CrashOptions.model_validate(STORED_DEFAULTS) == CrashOptions()


def test_all_fields_have_a_description():
    assert all(field.description for field in CrashOptions.model_fields.values())


@pytest.mark.parametrize(
    ("name", "value", "message"), [("sample", 5.0, "0.05"), ("sample", 0, "greater than 0"), ("sampel", 1, "sampel")]
)
def test_invalid_value_is_rejected_with_its_parameter(name, value, message):
    with pytest.raises(InvalidInputError, match=message) as error:
        CrashOptions.from_values(**{name: value})
    assert (error.value.code, error.value.parameters) == ("invalid_option", (name,))
