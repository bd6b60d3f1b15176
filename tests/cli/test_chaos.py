"""A short run of the chaos test. `benchmarks/chaos.py` is the long one."""

import pytest

from tests.support.chaos import run_chaos

pytestmark = pytest.mark.slow


def test_no_job_is_lost_on_sqlite(embedded_settings, tmp_path):
    summary = run_chaos(embedded_settings, tmp_path / "log", towns=3, rounds=1, with_models=False)
    assert summary["outcomes"] == {"succeeded": 21}
    assert len(summary["disruptions"]) == 3


def test_no_job_is_lost_on_the_cluster(postgis_settings, postgres_url, redis, s3_url, tmp_path):
    settings = postgis_settings.model_copy(update={"redis_url": redis.url, "files_url": s3_url})
    summary = run_chaos(
        settings, tmp_path / "log", towns=3, rounds=1, with_models=False, postgres=postgres_url, redis=redis
    )
    assert summary["outcomes"] == {"succeeded": 21}
    assert len(summary["disruptions"]) == 6
