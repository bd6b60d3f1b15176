"""The real cities that the accuracy benchmarks use. Their data is not in the repository."""

import argparse
from pathlib import Path

from streetrisk.geo.crashes.options import CrashOptions
from streetrisk.geo.crashes.reader import read_crashes
from streetrisk.geo.crashes.records import select_records
from streetrisk.geo.streets.network import build_network
from streetrisk.geo.streets.reader import read_streets
from streetrisk.training.prior import City

BACKTEST_CITIES = ("porto_alegre", "zurich", "helsinki")


def parse_cities_directory(description: str) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "cities", type=Path, help="one subdirectory per city, with streets.*, crashes_fit.csv and crashes_later.csv"
    )
    return parser.parse_args().cities


def read_crash_records(path: Path, **options):
    return select_records([read_crashes(path, CrashOptions(**options)).crash_set])


def read_network(city_directory: Path):
    _, streets = read_streets(next(city_directory.glob("streets.*")))
    return build_network(streets)


def load_cities(directory: Path) -> dict[str, City]:
    """Load each backtest city with the crashes of its fit years, and Bogotá with its 5% sample."""
    records = {name: read_crash_records(directory / name / "crashes_fit.csv") for name in BACKTEST_CITIES}
    sample_path = directory / "bogota" / "siniestros_5pct_sample.csv"
    records["bogota"] = read_crash_records(sample_path, pedestrian=["CLASE_ACC=ATROPELLO"], sample=0.05)
    return {name: City(name, read_network(directory / name), records[name]) for name in records}
