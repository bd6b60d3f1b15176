"""The lifecycle of jobs, from submission through workers to expiry."""

import io
import threading
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from streetrisk import errors
from streetrisk.errors import InvalidInputError
from streetrisk.service.jobs import dispatch, lifecycle
from streetrisk.service.jobs.failures import ERROR_TYPES
from streetrisk.service.jobs.lifecycle import JobType, get_job, submit_job
from streetrisk.service.worker.handlers import JOB_TYPES
from streetrisk.service.worker.maintenance import JOB_RETENTION, delete_expired_jobs
from streetrisk.service.worker.process import Worker, run_worker
from streetrisk.service.worker.runner import MAX_ATTEMPTS, run_job
from streetrisk.store.queries import job_queue as queue_queries
from tests.support import synthetic_city
from tests.support.servers import wait_until


class EchoParameters(BaseModel):
    word: str


@pytest.fixture
def submit_test_job(context, monkeypatch):
    """A function that registers a job type for a handler, submits one job of it, and returns the job's id."""

    def submit_handler(handler, name="test", queue="models"):
        job_type = JobType(name=name, parameters_model=EchoParameters, queue=queue, handler=handler)
        monkeypatch.setitem(JOB_TYPES, name, job_type)
        return submit_job(context, job_type, EchoParameters(word="hello"), [io.BytesIO(b"world")]).id

    return submit_handler


def echo_upload(context, job):
    with job.open_upload() as file:
        return f"{job.parameters.word} {file.read().decode()}"


def make_failing_handler(error):
    def raise_error(context, job):
        raise error

    return raise_error


def simulate_worker_crashes(context, job_id, attempt_count):
    """Run a job whose handler raises `SystemExit`, which stands for the death of its worker."""
    for _ in range(attempt_count):
        with pytest.raises(SystemExit):
            run_job(context, job_id)


def test_job_submitted_before_any_worker_runs_later(client, context, submit_test_job):
    url = f"/v1/jobs/{submit_test_job(echo_upload)}"
    pending = client.get(f"{url}/result")
    assert (pending.status_code, pending.json()["status"]) == (202, "queued")
    assert pending.headers["location"] == f"http://localhost{url}"
    with run_worker(context):
        assert client.get(f"{url}/result?wait=60").json() == "hello world"
        wait_until(lambda: context.files.list_names("uploads") == [])
    assert client.get(url).json()["progress"] == 1
    assert client.delete(url).status_code == 409


def test_handler_gets_typed_parameters_and_may_return_a_model(context, submit_test_job):
    job_id = submit_test_job(lambda _, job: job.parameters.model_copy(update={"word": type(job.parameters).__name__}))
    run_job(context, job_id)
    assert lifecycle.get_job_result(context, job_id) == {"word": "EchoParameters"}


def test_submission_can_override_the_queue_and_prerequisites(context):
    job_type = JobType(
        name="test", parameters_model=EchoParameters, queue="light", after=("test",), handler=echo_upload
    )
    for overrides in ({}, {}, {"queue": "models", "after": ()}):
        submit_job(context, job_type, EchoParameters(word="hello"), area="town", **overrides)
    with context.database.read() as connection:
        entries = queue_queries.list_entries(connection)
    assert [(entry.queue, entry.run) for entry in entries] == [("light", 1), ("light", 0), ("models", 1)]


def test_stored_job_kinds_have_a_job_type():
    area_kinds = {"streets", "crashes", "preview", "fit", "backtest", "score", "summary"}
    assert JOB_TYPES.keys() >= area_kinds | {"panorama", "panorama_search", "imagery", "pcpm", "clip"}


@pytest.mark.parametrize(
    ("error", "status", "code", "is_message_public"),
    [
        (InvalidInputError("the cause"), 422, "invalid_input", True),
        (KeyError("the cause"), 500, "internal_error", False),
        (MemoryError("the cause"), 503, "out_of_memory", False),
    ],
    ids=["invalid input", "bug", "memory"],
)
def test_failed_job_exposes_only_public_messages(
    client, context, submit_test_job, error, status, code, is_message_public
):
    job_id = submit_test_job(make_failing_handler(error))
    run_job(context, job_id)
    response = client.get(f"/v1/jobs/{job_id}/result")
    assert (response.status_code, response.json()["code"]) == (status, code)
    assert ("the cause" in response.text) == is_message_public
    assert client.get(f"/v1/jobs/{job_id}").json()["status"] == "failed"


def test_failed_job_keeps_the_code_and_parameters_of_an_error_subclass(client, context, submit_test_job):
    class DateError(InvalidInputError):
        pass

    error = DateError("Set `date_format`.", code="ambiguous_dates", parameters=["date_format"])
    job_id = submit_test_job(make_failing_handler(error))
    run_job(context, job_id)
    job = client.get(f"/v1/jobs/{job_id}").json()
    assert (job["error_code"], job["error_parameters"]) == ("ambiguous_dates", ["date_format"])
    problem = client.get(f"/v1/jobs/{job_id}/result").json()
    assert (problem["status"], problem["code"], problem["parameters"]) == (422, "ambiguous_dates", ["date_format"])


def test_job_that_failed_without_a_stored_code_gets_the_default(client, context, submit_test_job):
    job_id = submit_test_job(echo_upload)
    with context.database.transaction() as connection:
        dispatch.end_job(connection, job_id, status="failed", error_kind="TooLargeError", error="Too large.")
    problem = client.get(f"/v1/jobs/{job_id}/result").json()
    assert (problem["status"], problem["code"], problem["parameters"]) == (413, "too_large", [])


def test_every_error_class_has_a_stored_kind():
    classes = (value for value in vars(errors).values() if isinstance(value, type))
    assert set(ERROR_TYPES.values()) == {cls for cls in classes if issubclass(cls, errors.StreetriskError)}


def test_cancelled_job_never_starts(client, context, submit_test_job):
    has_started = threading.Event()
    job_id = submit_test_job(lambda *_: has_started.set())
    for _ in range(2):
        assert client.delete(f"/v1/jobs/{job_id}").json()["status"] == "cancelled"
    run_job(context, job_id)
    assert not has_started.is_set()
    assert client.get(f"/v1/jobs/{job_id}/result").status_code == 409
    assert context.files.list_names("uploads") == []


@pytest.mark.parametrize(
    ("cancel_at", "expected_http_status", "expected_status"),
    [("before", 200, "cancelled"), ("after", 409, "succeeded")],
)
def test_running_job_is_either_cancelled_or_stored(
    client, context, submit_test_job, cancel_at, expected_http_status, expected_status
):
    http_statuses = []
    has_stored = threading.Event()

    def cancel_and_store(context, job):
        if cancel_at == "before":
            http_statuses.append(client.delete(f"/v1/jobs/{job.id}").status_code)
        job.disable_cancellation()
        if cancel_at == "after":
            http_statuses.append(client.delete(f"/v1/jobs/{job.id}").status_code)
        has_stored.set()

    job_id = submit_test_job(cancel_and_store)
    run_job(context, job_id)
    assert http_statuses == [expected_http_status]
    assert get_job(context, job_id).status == expected_status
    assert has_stored.is_set() == (expected_status == "succeeded")


def test_jobs_are_paged_newest_first(client, submit_test_job):
    job_ids = [submit_test_job(echo_upload) for _ in range(5)]
    client.delete(f"/v1/jobs/{job_ids.pop(2)}")
    listed_ids = []
    page_url = "/v1/jobs?limit=3&status=queued"
    while page_url:
        page = client.get(page_url).json()
        listed_ids += [job["id"] for job in page["jobs"]]
        page_url = page["next"]
    assert listed_ids == job_ids[::-1]


def test_job_that_repeatedly_kills_its_worker_fails(context, submit_test_job):
    def kill_worker(context, job):
        job.report_progress("Working", 0.5)
        raise SystemExit

    job_id = submit_test_job(kill_worker)
    simulate_worker_crashes(context, job_id, MAX_ATTEMPTS)
    run_job(context, job_id)
    job = get_job(context, job_id)
    assert job.error_code == "worker_died"
    assert "stopped 3 times" in job.error


def test_progress_resets_the_attempt_count(context, submit_test_job):
    fractions = iter([0.1, 0.2, 0.3, 0.4, 0.5])

    def advance_and_kill_worker(context, job):
        if fraction := next(fractions, None):
            job.report_progress("Working", fraction)
            raise SystemExit

    job_id = submit_test_job(advance_and_kill_worker)
    simulate_worker_crashes(context, job_id, 5)
    run_job(context, job_id)
    assert get_job(context, job_id).status == "succeeded"


def test_graceful_stops_do_not_count_as_attempts(context, submit_test_job):
    stop_count = 2 * MAX_ATTEMPTS

    def stop_worker(context, job):
        if job.run_number <= stop_count:
            worker.requeue_running_jobs()
        job.disable_cancellation()
        return job.run_number

    job_id = submit_test_job(stop_worker)
    for run_number in range(1, stop_count + 2):
        assert get_job(context, job_id).status == "queued"
        worker = Worker(context)
        worker.run_job(job_id, run_number)
    assert lifecycle.get_job_result(context, job_id) == stop_count + 1


def test_superseded_run_cannot_write(context, submit_test_job):
    def requeue_and_write(context, job):
        dispatch.redispatch_job(context.database, job.id, job.run_number)
        with context.database.write():
            pass

    job_id = submit_test_job(requeue_and_write)
    data_version = context.database.get_data_version()
    run_job(context, job_id)
    assert get_job(context, job_id).status == "queued"
    assert context.database.get_data_version() == data_version


def test_upload_does_not_wait_behind_a_bulk_job(client, context, submit_test_job):
    release_event = threading.Event()
    bulk_id = submit_test_job(lambda *_: release_event.wait(300), "city", "models-bulk")
    light_id = submit_test_job(lambda *_: "done", "upload", "light")
    with run_worker(context, ["models"]):
        wait_until(lambda: get_job(context, bulk_id).status == "running")
        upload_id = submit_test_job(lambda *_: "done", "upload")
        assert client.get(f"/v1/jobs/{upload_id}/result?wait=120").json() == "done"
        release_event.set()
        assert client.get(f"/v1/jobs/{bulk_id}/result?wait=120").json() is True
    assert get_job(context, light_id).status == "queued"


@pytest.mark.usefixtures("worker")
def test_fit_waits_for_earlier_imports_of_its_area(client):
    client.post("/v1/areas/town/streets", files={"file": synthetic_city.make_grid().to_json(drop_id=True)})
    client.post("/v1/areas/town/crashes", files={"file": synthetic_city.CRASH_TABLE.to_csv(index=False)})
    assert client.post("/v1/areas/town/fit?wait=120").json()["calibrated"]


def test_deleting_an_area_cancels_its_jobs(client, context):
    url = client.post("/v1/areas/town/streets", files={"file": b"streets"}).headers["location"]
    assert client.delete("/v1/areas/town").status_code == 204
    assert client.get(url).json()["status"] == "cancelled"
    assert context.files.list_files() == {}


def test_expired_jobs_and_orphaned_uploads_are_deleted(client, context, submit_test_job):
    open_id = submit_test_job(echo_upload)
    ended_id = submit_test_job(lambda context, job: context.files.write(lifecycle.get_result_key(job.id), b""))
    run_job(context, ended_id)
    context.files.write(f"{lifecycle.get_uploads_prefix('orphaned')}/0", b"")
    delete_expired_jobs(context, datetime.now(UTC))
    assert len(context.files.list_files()) == 3
    delete_expired_jobs(context, datetime.now(UTC) + JOB_RETENTION)
    assert client.get(f"/v1/jobs/{ended_id}").status_code == 404
    assert list(context.files.list_files()) == [f"uploads/{open_id}/0"]
