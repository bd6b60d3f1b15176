"""Run over 200 mixed jobs while killing API processes and workers, and restarting PostgreSQL and Redis, at random.

    python benchmarks/chaos.py embedded|cluster [--towns 28] [--rounds 6] [--seed 0]

The run fails if a job is lost, never ends or is stored twice. `cluster` starts its own PostGIS and Redis servers.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.stores import STORE_KINDS, create_temporary_store
from tests.support.chaos import run_chaos


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", choices=STORE_KINDS)
    parser.add_argument("--towns", type=int, default=28)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    log_path = Path(tempfile.mkdtemp(prefix="chaos-"), "service.log")
    print(f"Service log: {log_path}", flush=True)
    start = time.monotonic()
    with create_temporary_store(arguments.store) as (settings, cluster_servers):
        summary = run_chaos(
            settings,
            log_path,
            towns=arguments.towns,
            rounds=arguments.rounds,
            seed=arguments.seed,
            with_models=True,
            **cluster_servers,
        )
        print(summary, f"in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
