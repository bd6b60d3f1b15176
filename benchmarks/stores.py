"""The two store configurations that the service benchmarks run on."""

import os
import tempfile
from contextlib import ExitStack, contextmanager

from streetrisk.settings import Settings
from tests.support import servers

STORE_KINDS = ("embedded", "cluster")


@contextmanager
def create_temporary_store(kind):
    """Yield the settings, and a dict of the cluster's `postgres` and `redis` servers. Its files are on a local S3."""
    with ExitStack() as stack:
        urls = dict.fromkeys(("database_url", "redis_url", "files_url", "public_url"))
        cluster_servers = {}
        if kind == "cluster":
            postgres = stack.enter_context(servers.run_postgres_server(servers.find_postgis_bin_directory()))
            redis = stack.enter_context(servers.create_redis_server())
            os.environ |= stack.enter_context(servers.run_s3_server()).environment
            urls |= {"database_url": f"{postgres}/postgres", "redis_url": redis.url, "files_url": "s3://streetrisk"}
            cluster_servers = {"postgres": postgres, "redis": redis}
        data_directory = stack.enter_context(tempfile.TemporaryDirectory())
        yield Settings(data_dir=data_directory, **urls), cluster_servers
