"""Responses that several modules build: downloads, job results and the sign-in page."""

import asyncio
import base64
import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.background import BackgroundTask

from streetrisk.errors import OutageError
from streetrisk.service.context import Context
from streetrisk.service.jobs.lifecycle import DOWNLOAD_FIELD, Job, get_job, get_job_result, open_result

VIEWER_DIRECTORY = Path(__file__).parent / "viewer"
ACCEPTED_RESPONSE: dict[int | str, dict[str, Any]] = {
    202: {"model": Job, "description": "The job has not ended. `Location` is its URL."}
}
_CHUNK_BYTES = 2**20
_MIN_POLL_INTERVAL_S = 0.05


def build_download_response(
    content: IO[bytes], name: str, media_type: str, headers: Mapping[str, str] | None = None
) -> StreamingResponse:
    """Stream the open file `content`, and then close it. `name` is not escaped, so it must not be user input."""
    headers = {**(headers or {}), "Content-Disposition": f'attachment; filename="{name}"'}
    chunks = iter(partial(content.read, _CHUNK_BYTES), b"")
    return StreamingResponse(chunks, headers=headers, media_type=media_type, background=BackgroundTask(content.close))


async def build_job_response(context: Context, job: Job, wait_s: float, base_url: str) -> Response:
    """Return the result of `job` if it ends within `wait_s`, and otherwise 202 with its status."""
    job = await wait_for_job(context, job, wait_s)
    headers = {"Location": f"{base_url}/v1/jobs/{job.id}"}
    if not job.has_ended:
        return JSONResponse(job.model_dump(mode="json"), 202, headers)
    result = await run_in_threadpool(get_job_result, context, job.id)
    if isinstance(result, dict) and (download := result.get(DOWNLOAD_FIELD)):
        content = await run_in_threadpool(open_result, context, job.id)
        return build_download_response(content, download["name"], download["media_type"], headers)
    return JSONResponse(result, headers=headers)


async def wait_for_job(context: Context, job: Job, wait_s: float) -> Job:
    """Poll `job` until it ends, `wait_s` has elapsed or the server is stopping, and return its latest state."""
    start_time = time.monotonic()
    while not (job.has_ended or context.is_stopping):
        elapsed_s = time.monotonic() - start_time
        if elapsed_s >= wait_s:
            break
        poll_interval_s = max(_MIN_POLL_INTERVAL_S, elapsed_s / 50)
        await asyncio.sleep(min(poll_interval_s, wait_s - elapsed_s))
        # An accepted job survives an outage, so the caller must still receive its id.
        with suppress(OutageError):
            job = await run_in_threadpool(get_job, context, job.id)
    return job


def render_sign_in_page(path: str, headers: Mapping[str, str]) -> Response:
    """Return the 401 page for a browser with no key. Its script is inline, because every asset needs a key."""
    session_url = "../" * (path.count("/") - 1) + "v1/session"
    script = (VIEWER_DIRECTORY / "key_prompt.js").read_text(encoding="utf-8")
    script += f'while (!(await askForKey("Enter the access key from the operator of this service.", "{session_url}")));'
    script += "location.reload();"
    script_digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"script-src 'sha256-{script_digest}'; frame-ancestors 'self'"
    return HTMLResponse(
        '<!doctype html><html lang="en"><meta name="viewport" content="width=device-width"><title>streetrisk</title>'
        f'<link rel="icon" href="data:,"><body style="font-family: system-ui"><script type="module">{script}</script>',
        401,
        {**headers, "Content-Security-Policy": policy, "Cache-Control": "no-store"},
    )
