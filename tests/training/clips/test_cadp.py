import pytest

from streetrisk.errors import InvalidInputError
from streetrisk.training.clips.cadp import read_cadp
from tests.support.videos import write_cadp_dataset


@pytest.fixture
def annotation_path(tmp_path):
    """The path of the annotations of a video that has the single frame 0007.jpg."""
    frame_directory = tmp_path / "extracted_frames" / "000001"
    annotation_directory = tmp_path / "annotations" / "test"
    frame_directory.mkdir(parents=True)
    annotation_directory.mkdir(parents=True)
    (frame_directory / "0007.jpg").touch()
    # macOS adds such files to archives.
    (annotation_directory / "._1.txt").touch()
    return annotation_directory / "1.txt"


def test_zero_padded_frame_names_are_read(tmp_path, annotation_path):
    annotation_path.write_text('0 1 2 30 40 7 0 0 0 "Car" "Colliding"\n')
    (video,) = read_cadp(tmp_path, "test")
    assert video.accident_frame == 7
    assert video.frames[0].path == tmp_path / "extracted_frames" / "000001" / "0007.jpg"


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n", r"1\.txt is empty"), ('\n0 1 2 30 40 7 0 0 0 "Tram"\n', "Line 2 "), ("0 1 2\n", "Line 1 ")],
    ids=["empty", "unknown label", "missing fields"],
)
def test_invalid_annotation_file_is_rejected(tmp_path, annotation_path, text, message):
    annotation_path.write_text(text)
    with pytest.raises(InvalidInputError, match=message):
        read_cadp(tmp_path, "test")


@pytest.mark.slow
def test_published_annotations_are_read(real_data, tmp_path):
    write_cadp_dataset(tmp_path, real_data, {"trainval": range(0, 16, 4)})
    (video,) = read_cadp(tmp_path, "trainval")
    assert video.accident_frame == 96
    assert [frame.number for frame in video.frames] == [0, 4, 8, 12]
    frame = video.frames[0]
    assert frame.boxes_xyxy[0].tolist() == [423, 284, 601, 473]
    assert frame.label_ids[0] == 2
    assert len(frame.ignore_regions_xyxy) == 1
