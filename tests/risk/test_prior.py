from importlib.resources import files

import pytest
from pydantic import ValidationError

from streetrisk.risk.prior import TransferModel


@pytest.mark.parametrize("name", ["inventory", "streets"])
def test_builtin_model_serialises_to_its_exact_file_content(name):
    """Stored estimates contain the model's version, which is a digest of this text."""
    path = files("streetrisk.risk") / "weights" / f"{name}.json"
    assert TransferModel.load_builtin(name).to_json() == path.read_text(encoding="utf-8")


def test_json_with_a_missing_field_is_rejected():
    text = TransferModel.load_builtin("inventory").to_json().replace('"shape"', '"dispersion"')
    with pytest.raises(ValidationError, match="shape"):
        TransferModel.from_json(text)
