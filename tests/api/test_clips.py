import io

import av
import pytest
from PIL import Image

from streetrisk.service.clips import storage as clip_storage
from streetrisk.service.context import Context
from streetrisk.service.worker.runner import run_job
from tests.support import synthetic_city
from tests.support.videos import encode_video, make_frame, replace_detr

STATIC_VIDEO = encode_video([make_frame()] * 6)
POSITION = {"lat": 45.7482, "lon": 4.84372}
sqlite_only = pytest.mark.parametrize("settings", ["embedded"], indirect=True)


@pytest.fixture
def post_static_clip(post_job, monkeypatch):
    """A function that uploads `STATIC_VIDEO` with the specified options, and returns the scored clip."""
    replace_detr(monkeypatch)
    return lambda **options: post_job("/v1/clips", STATIC_VIDEO, data=options).json()


@sqlite_only
@pytest.mark.slow
@pytest.mark.usefixtures("detr")
def test_real_crash_is_detected_and_annotated(client, post_job, real_data):
    """The shipped model was trained on this clip, so this checks the service and not the model's accuracy."""
    clip = post_job("/v1/clips?draw=true", (real_data / "clips/main/crash_125.mp4").read_bytes()).json()
    assert clip["accident_time_s"] == pytest.approx(2.0, abs=0.5)
    assert clip["score"] == max(frame["score"] for frame in clip["frames"]) >= clip["threshold"]
    x1, y1, x2, y2 = clip["involved"][0]["box"]
    assert ((x1 + x2) / 2 / clip["width"], (y1 + y2) / 2 / clip["height"]) == pytest.approx((0.68, 0.35), abs=0.15)
    with av.open(io.BytesIO(client.get(f"/v1/clips/{clip['id']}/annotated").content)) as container:
        assert len(list(container.decode(video=0))) == len(clip["frames"])
    assert Image.open(io.BytesIO(client.get(f"/v1/clips/{clip['id']}/plot").content)).format == "PNG"


def test_upload_is_idempotent_and_the_video_is_not_stored(client, context, post_static_clip):
    clip = post_static_clip()
    assert (clip["accident_time_s"], clip["first_warning_s"], clip["involved"], clip["h3"]) == (None, None, [], None)
    assert [frame["time_s"] for frame in clip["frames"]] == [0, 0.1, 0.2, 0.3, 0.4, 0.5]
    assert context.files.list_files() == {}
    problem = client.get(f"/v1/clips/{clip['id']}/video").json()
    assert "keep=true" in problem["detail"]
    assert (problem["code"], problem["parameters"]) == ("video_not_stored", ["keep"])
    assert post_static_clip() == client.get(f"/v1/clips/{clip['id']}").json() == clip
    assert [summary["id"] for summary in client.get("/v1/clips").json()["clips"]] == [clip["id"]]


@pytest.mark.parametrize("deleted_path", ["clips/{id}", "areas/north"])
def test_deletion_removes_the_files_and_the_entry_in_the_cell(client, context, post_static_clip, deleted_path):
    clip = post_static_clip(**POSITION, keep=True, draw=True, area="north")
    assert client.get(f"/v1/clips/{clip['id']}/video").content == STATIC_VIDEO
    assert len(context.files.list_files()) == 2
    cell = client.get("/v1/risk", params=POSITION).json()
    assert (cell["h3"], cell["clips"][0]["id"], cell["expected_per_year"]) == (clip["h3"], clip["id"], None)

    assert client.delete(f"/v1/{deleted_path.format(**clip)}").status_code == 204
    assert context.files.list_files() == {}
    assert client.get("/v1/risk", params=POSITION).json()["clips"] == []
    assert client.get("/v1/clips").json()["clips"] == []
    assert client.get(f"/v1/clips/{clip['id']}").status_code == 404


@sqlite_only
def test_clip_stays_in_the_area_of_its_first_upload(client, post_static_clip):
    clip = post_static_clip(keep=True, area="north")
    post_static_clip(area="trial")
    client.delete("/v1/areas/trial")
    assert client.get(f"/v1/clips/{clip['id']}/video").content == STATIC_VIDEO


@sqlite_only
def test_clip_does_not_change_the_estimate_and_is_not_public(client, make_client, post_job, post_static_clip):
    synthetic_city.import_and_fit(post_job)
    position = {"lon": synthetic_city.ORIGIN[0], "lat": synthetic_city.ORIGIN[1]}
    estimate = client.get("/v1/risk", params=position).json()
    assert estimate["expected_per_year"] > 0
    post_static_clip(**position)
    estimate_with_clip = client.get("/v1/risk", params=position).json()
    assert len(estimate_with_clip["clips"]) == 1
    assert estimate_with_clip | {"clips": []} == estimate
    assert make_client(is_shared=True, public_layers=True).get("/v1/risk", params=position).json() == estimate


@sqlite_only
@pytest.mark.parametrize(
    ("content", "options", "status_code", "message"),
    [
        pytest.param(b"", {}, 422, "empty", id="empty"),
        pytest.param(b"#EXTM3U\n#EXTINF:1,\nother.mp4\n", {}, 415, "playlist", id="playlist"),
        pytest.param(STATIC_VIDEO[: len(STATIC_VIDEO) // 2], {}, 415, "damaged", id="truncated"),
        pytest.param(encode_video([make_frame()] * 3, times_s=[0, 1, 1900]), {}, 413, "30 minutes", id="too long"),
        pytest.param(STATIC_VIDEO, {"lat": 45}, 422, "both", id="missing lon"),
        pytest.param(STATIC_VIDEO, {"lat": 95, "lon": 4}, 422, "lat", id="lat out of range"),
        pytest.param(STATIC_VIDEO, {"lat": "nan", "lon": 4}, 422, "lat", id="lat is NaN"),
        pytest.param(STATIC_VIDEO, {"lat": 0, "lon": 0}, 422, "lat=0", id="zero position"),
        pytest.param(STATIC_VIDEO, {"kep": True}, 422, "kep", id="unknown option"),
    ],
)
def test_invalid_upload_is_rejected_without_a_job(client, context, content, options, status_code, message):
    response = client.post("/v1/clips", files={"file": ("clip.mp4", content)}, data=options)
    assert response.status_code == status_code
    assert message in response.json()["detail"]
    assert context.files.list_files() == {}


@sqlite_only
def test_cancelled_job_stores_nothing(client, context):
    job = client.post("/v1/clips?keep=true", files={"file": ("clip.mp4", STATIC_VIDEO)}).json()
    client.delete(f"/v1/jobs/{job['id']}")
    run_job(context, job["id"])
    assert context.files.list_files() == {}
    assert client.get("/v1/clips").json()["clips"] == []


@sqlite_only
@pytest.mark.slow
def test_clip_is_preserved_by_move_backup_and_restore(
    post_static_clip, run_cli, settings, postgis_settings, s3_url, tmp_path
):
    clip = post_static_clip(**POSITION, keep=True)
    cluster_settings = postgis_settings.model_copy(update={"files_url": s3_url})
    restored_settings = settings.model_copy(update={"data_dir": tmp_path / "restored"})
    assert run_cli(cluster_settings, "store", "move")[0] == 0
    assert run_cli(cluster_settings, "store", "backup", tmp_path / "backup")[0] == 0
    assert run_cli(restored_settings, "store", "restore", tmp_path / "backup")[0] == 0
    for store_settings in (cluster_settings, restored_settings):
        with Context(store_settings) as context, clip_storage.open_original_video(context, clip["id"]) as video:
            assert clip_storage.get_clip(context, clip["id"]).model_dump(mode="json") == clip
            assert video.read() == STATIC_VIDEO
