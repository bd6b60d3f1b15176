"""Directories of videos with label tables, in the CSV dialects that spreadsheets write."""

import hashlib

import pytest

from streetrisk.errors import InvalidInputError
from streetrisk.training.clips.datasets import read_clips
from tests.support.videos import encode_video, make_texture

TWO_SECOND_VIDEO = encode_video([make_texture(128, 96, 0)] * 20)
LABELS = "file,accident_time_s\nday/café.mp4,1.5\nnormal.mp4,\n"
CONTACTS = "file,contact_x,contact_y\nday/café.mp4,0.25,0.5\n"


@pytest.fixture
def read_dataset(tmp_path):
    (tmp_path / "day").mkdir()
    for name in ("day/café.mp4", "normal.mp4"):
        (tmp_path / name).write_bytes(TWO_SECOND_VIDEO)
    (tmp_path / "empty.mp4").touch()

    def read_with_tables(labels=LABELS, contacts=CONTACTS):
        (tmp_path / "labels.csv").write_text(labels, encoding="utf-8")
        (tmp_path / "contacts.csv").write_text(contacts, encoding="utf-8")
        return read_clips(tmp_path, "", tmp_path / "contacts.csv")

    return read_with_tables


@pytest.mark.parametrize(
    "tables",
    [
        {},
        {"labels": "Clips of May\n\nFile;Accident Time (s)\r\nday\\CAFÉ.MP4;1,5\r\n  \r\n;\r\n./normal.mp4;\r\n"},
        {"labels": "file\taccident_time_s\tlabel\nday/cafe\u0301.mp4\t1.5\t1.0\nnormal.mp4\tNA\t0.0\n"},
        {"contacts": "File;Contact X;Contact Y\n.\\day\\Café.mp4;0,25;0,5\nother.mp4;1;1\n"},
    ],
)
def test_csv_dialects_and_path_spellings_are_accepted(read_dataset, tables):
    labels = [(clip.name, clip.accident_s, clip.contact_point) for clip in read_dataset(**tables)]
    assert labels == [("day/café.mp4", 1.5, (0.25, 0.5)), ("normal.mp4", None, None)]


def test_cache_key_is_the_hash_of_the_video(read_dataset):
    assert read_dataset()[0].digest == hashlib.sha256(TWO_SECOND_VIDEO).hexdigest()[:24]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"labels": "file,time\nnormal.mp4,1"}, "accident_time_s"),
        ({"labels": "file,accident_time_s\n"}, "no rows"),
        ({"labels": LABELS + "../normal.mp4,1"}, "Row 4 .*not in"),
        ({"labels": LABELS + "Normal.mp4,1"}, "Row 4 .*already"),
        ({"labels": LABELS + "empty.mp4,"}, "empty.mp4: The file is empty"),
        ({"labels": LABELS.replace("1.5", "soon")}, "Row 2 .*'soon'"),
        ({"labels": LABELS.replace("1.5", "1,5")}, "more cells"),
        ({"labels": LABELS.replace("1.5", "15")}, "Row 2 .*'15'.* from 0 to 2"),
        ({"labels": "file,accident_time_s,label\nday/café.mp4,,1"}, "label must be"),
        ({"labels": "file,accident_time_s,label\nday/café.mp4,,crash"}, "label is 'crash'"),
        ({"contacts": CONTACTS.replace("day/", "")}, "names none of the clips"),
        ({"contacts": CONTACTS.replace("0.25", "250")}, "from 0 to 1"),
    ],
)
def test_invalid_table_is_rejected(read_dataset, tables, message):
    with pytest.raises(InvalidInputError, match=message):
        read_dataset(**tables)


def test_error_for_an_unknown_layout_names_both_layouts(tmp_path):
    with pytest.raises(InvalidInputError, match=r"labels\.csv.*annotations"):
        read_clips(tmp_path, "trainval")
