"""The job that scores and stores an uploaded clip."""

import tempfile
from pathlib import Path
from typing import IO

from streetrisk.service.clips.analysis import analyse_clip
from streetrisk.service.clips.schemas import Clip, ClipAnalysis, ClipUpload
from streetrisk.service.clips.storage import find_clip, save_clip
from streetrisk.service.context import Context
from streetrisk.service.jobs.dispatch import QueueName
from streetrisk.service.jobs.lifecycle import Job, JobType, RunningJob, submit_job
from streetrisk.service.models.clip_scorers import get_active_card
from streetrisk.service.validation import check_area_name, compute_upload_id, reject_zero_position

# A clip of this length or more goes to the bulk queue, so that it does not delay single panoramas.
_MIN_BULK_DURATION_S = 60


def submit_clip(context: Context, file: IO[bytes], upload: ClipUpload) -> Job:
    """Queue a clip job, after all validation that needs no more than the first frame to be decoded."""
    from streetrisk.inference.clips.video.reader import open_video

    check_area_name(upload.area)
    reject_zero_position(upload.position)
    queue: QueueName = CLIP_JOB.queue if open_video(file).duration_s < _MIN_BULK_DURATION_S else "models-bulk"
    file.seek(0)
    return submit_job(context, CLIP_JOB, upload, [file], area=upload.area, queue=queue)


def run_clip_job(context: Context, job: RunningJob[ClipUpload]) -> Clip:
    """Score and save the upload. The same video at the same position is the same clip.

    An existing clip is scored again only if the active model has changed or an annotated video is requested.
    """
    upload = job.parameters
    with job.open_upload() as file, tempfile.TemporaryDirectory() as temporary_directory:
        clip_id = compute_upload_id(file, upload.position)
        annotated_video_path = Path(temporary_directory, "annotated.mp4") if upload.draw else None
        existing_clip = find_clip(context, clip_id)
        analysis: ClipAnalysis
        if existing_clip is not None and existing_clip.model == get_active_card(context).version and not upload.draw:
            analysis = existing_clip
        else:
            analysis = analyse_clip(context, file, job.report_progress, annotated_video_path)
        job.disable_cancellation()
        return save_clip(context, clip_id, upload, analysis, file, annotated_video_path)


CLIP_JOB = JobType(name="clip", parameters_model=ClipUpload, queue="models", handler=run_clip_job)
