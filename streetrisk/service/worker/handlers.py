"""The job types that workers can run. Each is declared by its feature, and listed here."""

from typing import Any

from streetrisk.service.areas import jobs as area_jobs
from streetrisk.service.clips import jobs as clip_jobs
from streetrisk.service.imagery import jobs as imagery_jobs
from streetrisk.service.jobs.lifecycle import JobType
from streetrisk.service.panoramas import jobs as panorama_jobs
from streetrisk.service.training import pcpm as pcpm_training

_DECLARATIONS: tuple[JobType[Any], ...] = (
    area_jobs.STREETS_JOB,
    area_jobs.CRASHES_JOB,
    area_jobs.PREVIEW_JOB,
    area_jobs.FIT_JOB,
    area_jobs.BACKTEST_JOB,
    area_jobs.SCORE_JOB,
    area_jobs.SUMMARY_JOB,
    panorama_jobs.PANORAMA_JOB,
    imagery_jobs.SEARCH_JOB,
    imagery_jobs.IMAGERY_JOB,
    pcpm_training.PCPM_JOB,
    clip_jobs.CLIP_JOB,
)
JOB_TYPES = {job_type.name: job_type for job_type in _DECLARATIONS}
