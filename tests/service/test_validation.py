import hashlib

import pytest

from streetrisk.errors import InvalidInputError, NotFoundError
from streetrisk.service import validation
from streetrisk.store.files import FileStore


def test_position_is_complete_or_absent():
    assert validation.check_optional_position(None, None) is None
    assert validation.check_optional_position(0, 4.5) == (0, 4.5)
    with pytest.raises(InvalidInputError, match="both `lat` and `lon`"):
        validation.check_optional_position(0, None)
    with pytest.raises(InvalidInputError, match="95"):
        validation.check_optional_position(95, 0)


def test_only_the_zero_position_is_rejected():
    validation.reject_zero_position(None)
    validation.reject_zero_position((0, 4.5))
    with pytest.raises(InvalidInputError) as error_info:
        validation.reject_zero_position((0.0, -0.0))
    assert error_info.value.code == "zero_position"


def test_upload_id_hashes_the_content_and_the_rounded_position(tmp_path):
    expected_id = hashlib.sha256(b"content45.000000 0.000000").hexdigest()[:24]
    assert validation.compute_upload_id(b"content", (45.0000001, -1e-9)) == expected_id
    files = FileStore(str(tmp_path))
    files.write("upload", b"content")
    with files.open("upload") as file:
        assert validation.compute_upload_id(file, (45, 0)) == expected_id
    assert validation.compute_upload_id(b"content", None) == hashlib.sha256(b"content").hexdigest()[:24]


@pytest.mark.parametrize("record_id", ["", "ABC", "a\0", "../a"], ids=repr)
def test_id_that_is_not_hexadecimal_is_never_queried(record_id):
    with pytest.raises(NotFoundError, match="There is no clip"):
        validation.get_row_or_raise(lambda *_: pytest.fail("queried"), None, record_id, "clip")
