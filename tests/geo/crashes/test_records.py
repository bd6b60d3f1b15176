from dataclasses import replace

import pandas as pd
import pytest

from streetrisk.errors import ConflictError
from streetrisk.geo.crashes.coverage import Period
from streetrisk.geo.crashes.options import CrashOptions
from streetrisk.geo.crashes.reader import read_crashes
from streetrisk.geo.crashes.records import merge_crashes, select_records
from tests.support.synthetic_city import CRASH_TABLE, make_crash_set


def make_identical_crashes(count, **overrides):
    columns = {"year": [2020] * count, "lon": 1.0, "lat": 2.0, "mode": "pedestrian", "severity": "injury"}
    return make_crash_set(pd.DataFrame(columns | overrides))


def test_digest_bytes_match_the_stored_format():
    crash_set = replace(make_crash_set(CRASH_TABLE, subset="sample", fraction=0.05), is_part=True)
    assert crash_set.to_digest_bytes() == (
        b"(Coverage(period=Period(runs=((datetime.date(2015, 1, 1), datetime.date(2019, 12, 31)),)), "
        b"holds='sample', share=0.05), True)"
    )


def test_identical_rows_count_as_often_as_in_any_one_file():
    crash_sets = [make_identical_crashes(2), make_identical_crashes(3), make_identical_crashes(2, lon=1.000004)]
    assert len(merge_crashes(crash_sets)) == 3


def test_ids_distinguish_identical_rows():
    crash_sets = [make_identical_crashes(2, key=[1, 2]), make_identical_crashes(2, key=[2, 3])]
    assert len(merge_crashes([*crash_sets, make_identical_crashes(1)])) == 3


def test_later_file_corrects_the_position_and_keeps_the_maximum_severity():
    original = make_identical_crashes(1, key=7, severity="serious")
    corrected = make_identical_crashes(1, key=7, lon=1.001)
    assert merge_crashes([original, corrected])[["lon", "severity"]].to_numpy().tolist() == [[1.001, "serious"]]


def test_same_id_at_a_distant_position_is_another_crash():
    distant = make_identical_crashes(1, key=7, lon=1.1)
    assert len(merge_crashes([make_identical_crashes(1, key=7), distant, distant])) == 2


def test_overlapping_files_count_each_crash_once():
    years = CRASH_TABLE["year"]
    crash_sets = [make_crash_set(CRASH_TABLE[years <= 2017]), make_crash_set(CRASH_TABLE[years >= 2017])]
    records = select_records(crash_sets)
    assert (len(records.crashes), records.coverage.period.years) == (len(CRASH_TABLE), 5)
    assert select_records(crash_sets, period=Period.parse("2010-2016")).coverage.period.years == 2


def test_files_of_day_and_year_precision_are_deduplicated():
    by_year = make_crash_set(CRASH_TABLE)
    dates = by_year.crashes["date"] + pd.Timedelta(days=40)
    by_day = replace(by_year, precision="day", crashes=by_year.crashes.assign(date=dates))
    assert len(merge_crashes([by_year, by_day])) == len(CRASH_TABLE)


def test_period_cannot_split_a_year_of_a_file_with_year_precision():
    with pytest.raises(ConflictError, match="by year"):
        select_records([make_crash_set(CRASH_TABLE)], period=Period.parse("2015-01-01..2016-06-30"))


def test_files_of_different_subsets_are_not_combined():
    sample = make_crash_set(CRASH_TABLE.iloc[::10], "sample", subset="sample", fraction=0.1)
    deaths = make_crash_set(CRASH_TABLE[CRASH_TABLE["severity"] == "fatal"], "deaths", subset="fatal")
    records = select_records([deaths, sample])
    assert (records.file_names, records.excluded_file_names) == (("sample",), ("deaths",))
    assert len(records.crashes) == len(sample.crashes)
    assert select_records([deaths, sample], subset="fatal").file_names == ("deaths",)
    assert select_records([deaths, sample, make_crash_set(CRASH_TABLE, "all")]).file_names == ("all",)
    with pytest.raises(ConflictError, match="assumed to contain all"):
        select_records([sample, make_crash_set(CRASH_TABLE.iloc[1::10], "undeclared sample")])


def test_disjoint_files_of_one_period_are_rejected_unless_declared_as_parts():
    table = CRASH_TABLE.assign(key=CRASH_TABLE.index + 1)
    halves = [make_crash_set(table.iloc[start::2], f"half {start}") for start in (0, 1)]
    halves[1].crashes["lon"] += 2e-4
    with pytest.raises(ConflictError, match="cannot both contain all") as error:
        select_records(halves)
    assert (error.value.code, error.value.parameters) == ("inconsistent_crash_files", ("sample", "only", "part"))
    assert len(select_records([replace(half, is_part=True) for half in halves]).crashes) == len(CRASH_TABLE)


def test_files_of_different_districts_require_the_same_period():
    western = make_crash_set(CRASH_TABLE)
    eastern_table = CRASH_TABLE.assign(lon=CRASH_TABLE["lon"] + 1)
    assert len(select_records([western, make_crash_set(eastern_table)]).crashes) == 2 * len(CRASH_TABLE)
    with pytest.raises(ConflictError, match="different districts"):
        select_records([western, make_crash_set(eastern_table.assign(year=eastern_table["year"] + 5))])


@pytest.mark.slow
def test_bogota_sample_and_deaths_must_both_declare_their_subset(real_data):
    def read_crash_set(file_name, rule, **options):
        path = real_data / "cities" / "bogota" / file_name
        return read_crashes(path, CrashOptions(pedestrian=[rule], **options)).crash_set

    undeclared_sample = read_crash_set("siniestros_5pct_sample.csv", "CLASE_ACC=ATROPELLO")
    sample = read_crash_set("siniestros_5pct_sample.csv", "CLASE_ACC=ATROPELLO", sample=0.05)
    undeclared_deaths = read_crash_set("deaths.csv", "CONDICION=PEATON")
    deaths = read_crash_set("deaths.csv", "CONDICION=PEATON", only="fatal")
    for crash_sets in (
        [undeclared_sample, undeclared_deaths],
        [undeclared_sample, deaths],
        [sample, undeclared_deaths],
    ):
        with pytest.raises(ConflictError, match="`sample`"):
            select_records(crash_sets)
    assert select_records([sample, deaths]).excluded_file_names == ("deaths.csv",)
