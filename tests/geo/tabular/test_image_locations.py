from pathlib import PurePosixPath

import pytest

from streetrisk.errors import InvalidInputError
from streetrisk.geo.tabular.image_locations import ImageLocations, Location

IMAGE_PATH = PurePosixPath("/survey/day1/A_1.JPG")


@pytest.mark.parametrize(
    "text",
    [
        "file,lat,lon,heading\nA_1.JPG,-30.03,-51.23,90\n",
        "\ufeffFile Name;Longitude;Latitude;Bearing\r\na_1.jpg;-51,23;-30,03;90\r\n;;;\r\n",
        "Survey of May\n\nfile\tlat\tlon\theading\nday1\\A_1.JPG\t-30.03\t-51.23\t90\nA_1.JPG\t1\t1\t1\n",
        "image,lat,lon,heading\nA_1,-30.03,-51.23,90\nA_1,-30.03,-51.23,90\n",
    ],
)
def test_csv_dialects_give_the_same_location(text):
    _, location = ImageLocations(text.encode()).find_location(IMAGE_PATH)
    assert location == Location(-30.03, -51.23, 90)


@pytest.mark.parametrize(("name_in_table", "name_on_disk"), [("caf\u00e9", "cafe\u0301"), ("cafe\u0301", "caf\u00e9")])
def test_file_names_match_across_unicode_normal_forms(name_in_table, name_on_disk):
    locations = ImageLocations(f"file,lat,lon\n{name_in_table}.jpg,1,2\n".encode())
    _, location = locations.find_location(PurePosixPath(f"/survey/{name_on_disk}.jpg"))
    assert location == Location(1, 2)


def test_image_without_a_row_has_no_location():
    assert ImageLocations(b"file,lat,lon\nday2/A_1.JPG,1,2\n").find_location(IMAGE_PATH) is None


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.jpg,95,2", "Row 2 .*latitude lies between"),
        ("a.jpg,1,", "only one of lat and lon"),
        ("a.jpg,1,2\na.jpg,1,3", "Row 3 .*another location"),
        ("a.jpg,45.1 S,2", "'45.1 S' is not a number"),
        ("a.jpg,45,1,4,8", "more cells than the header"),
    ],
)
def test_invalid_row_is_rejected_with_its_cause(rows, message):
    with pytest.raises(InvalidInputError, match=message, check=lambda error: error.code == "invalid_locations"):
        ImageLocations(f"file,lat,lon\n{rows}\n".encode())


def test_missing_column_error_lists_the_columns():
    with pytest.raises(InvalidInputError, match="'east', 'up'"):
        ImageLocations(b"file,east,up\na.jpg,1,2\n")


def test_projection_and_field_of_view_are_read():
    _, location = ImageLocations(b"file;lat;lon;FOV;Projection\nA_1;1;2;62,5;Perspective\n").find_location(IMAGE_PATH)
    assert location == Location(1, 2, fov_deg=62.5, projection="perspective")
    with pytest.raises(InvalidInputError, match=r"Row 2.*'fisheye'"):
        ImageLocations(b"file,lat,lon,projection\nA_1,1,2,fisheye\n")
