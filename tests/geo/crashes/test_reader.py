import json
from datetime import datetime
from itertools import batched

import geopandas as gpd
import openpyxl
import pandas as pd
import pytest

from streetrisk.errors import InvalidInputError
from streetrisk.geo.crashes.options import CrashOptions
from streetrisk.geo.crashes.reader import read_crashes

HEADER = "date,lon,lat,mode\n"
REFERENCE_CSV = """date,lon,lat,mode,severity
2020-01-03,-1.551,53.801,pedestrian,serious
2020-06-25,-1.552,53.802,car,none
2020-12-30,-1.553,53.803,pedestrian,injury
"""
CSV_DIALECTS = {
    "decimal commas": REFERENCE_CSV.replace(",", ";").replace(".", ","),
    "UTF-16 with tabs": REFERENCE_CSV.replace(",", "\t").encode("utf-16"),
    "upper case and padding": REFERENCE_CSV.upper().replace(",", " , ").replace("\n", "\r\n").encode("utf-8-sig"),
    "title and empty rows": (
        "Accidentes de tráfico\nFuente:,policía\n\n" + REFERENCE_CSV.replace("\n", "\n,,,,\n")
    ).encode("cp1252"),
    "separator line and Unicode minus": "sep=|\n" + REFERENCE_CSV.replace(",", "|").replace("-1.", "−1."),
    "mixed date formats": (
        REFERENCE_CSV.replace("2020-01-03", "3/1/2020 9:00")
        .replace("2020-06-25", "25.06.2020")
        .replace("2020-12-30", '"Dec 30, 2020"')
    ),
    "repeated header": REFERENCE_CSV + REFERENCE_CSV.splitlines()[0],
    "NUL character": REFERENCE_CSV.replace("serious", "serious\0"),
}
# Each case has the content, the options, and the error's code and message.
INVALID_FILES = [
    ("", {}, "empty_file", "empty"),
    (HEADER, {}, "empty_file", "no rows"),
    ("date,street,mode\n2020,High St,pedestrian", {}, "missing_coordinate_columns", "no coordinate columns"),
    ("date,x,y,mode\n2020,418241,442351,pedestrian", {}, "missing_crs", "418241.*`crs`"),
    (HEADER + "2020,25.6,-100.4,pedestrian", {}, "swapped_axes", "swapped.*`x=lat` and `y=lon`"),
    (REFERENCE_CSV, {"crs": "EPSG:27700"}, "crs_mismatch", "contain degrees"),
    (REFERENCE_CSV, {"crs": "+init=file"}, "invalid_crs", "not a known CRS"),
    (HEADER + "01/02/2020,1,2,pedestrian", {}, "ambiguous_dates", "01/02/2020.*`date_format="),
    (HEADER + "13/02/2020,1,2,pedestrian", {"date_format": "%m/%d/%Y"}, "date_format_mismatch", "contradicts"),
    (HEADER + "13/02/2020,1,2,pedestrian\n02/13/2020,1,2,car", {}, "mixed_date_formats", "mixes"),
    (HEADER + "11/12/13,1,2,pedestrian", {}, "invalid_dates", "`date_format`"),
    (HEADER + "2020,1,2,walker", {}, "missing_pedestrian_rule", "`pedestrian`.*'walker'"),
    (REFERENCE_CSV, {"pedestrian": ["mode=ped"]}, "no_pedestrian_rows", "matches no row.*'pedestrian'"),
    (REFERENCE_CSV, {"pedestrian": ["kind=ped"]}, "unknown_column", "no column 'kind'"),
    (REFERENCE_CSV, {"fatal": ["severity>1"]}, "invalid_rule", "compares numbers"),
    (REFERENCE_CSV, {"period": "2010"}, "no_valid_rows", "3 rows: date outside `period`"),
    (REFERENCE_CSV, {"sample": 0.5, "only": "fatal"}, "conflicting_options", "not both"),
    (REFERENCE_CSV, {"encoding": "klingon"}, "invalid_encoding", "not text in"),
    (REFERENCE_CSV.encode("utf-16-le"), {}, "unsupported_format", "not text"),
    (REFERENCE_CSV.replace("serious", '"serious'), {}, "unclosed_quote", "line 2"),
]


@pytest.fixture
def read_content(tmp_path):
    """A function that writes text or bytes to crashes.csv, and reads it with the keyword options."""

    def write_and_read(content, **options):
        path = tmp_path / "crashes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_crashes(path, CrashOptions(**options))

    return write_and_read


def test_file_with_standard_column_names_needs_no_options(read_content):
    crash_set = read_content(REFERENCE_CSV).crash_set
    crashes = crash_set.crashes
    assert list(crashes.columns) == ["lon", "lat", "date", "pedestrian", "severity", "key"]
    assert crashes.iloc[0].tolist() == [-1.551, 53.801, pd.Timestamp("2020-01-03"), True, "serious", 0]
    assert list(crashes["pedestrian"]) == [True, False, True]
    assert (str(crash_set.coverage.period), crash_set.coverage.subset) == ("2020", "all")


@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_csv_dialects_give_the_same_crashes(read_content, dialect):
    expected = read_content(REFERENCE_CSV).crash_set.crashes
    pd.testing.assert_frame_equal(read_content(CSV_DIALECTS[dialect]).crash_set.crashes, expected)


def test_excel_and_gis_files_give_the_same_crashes_as_csv(read_content, tmp_path):
    expected = read_content(REFERENCE_CSV).crash_set.crashes
    table = pd.read_csv(tmp_path / "crashes.csv")

    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes only"])
    sheet = workbook.create_sheet("data")
    sheet.append(["Crashes"])
    sheet.append(list(table))
    for day, *other_cells in table.to_numpy():
        sheet.append([datetime.fromisoformat(day), *other_cells])
    workbook.save(tmp_path / "crashes.xlsx")

    points = gpd.points_from_xy(table.pop("lon"), table.pop("lat"), crs=4326)
    gpd.GeoDataFrame(table, geometry=points).to_crs(27700).to_file(tmp_path / "crashes.gpkg")

    for file_name in ("crashes.xlsx", "crashes.gpkg"):
        crashes = read_crashes(tmp_path / file_name, CrashOptions()).crash_set.crashes
        pd.testing.assert_frame_equal(crashes, expected, atol=1e-6)


def test_skipped_rows_are_reported_by_reason(read_content):
    invalid_rows = [
        "2020-05-01,,,car,none",
        "2020-05-01,0,0,car,none",
        "2020-05-01,-1.5,5380,car,none",
        "soon,-1.5,53.8,car,none",
        "2020-05-01,-1,5,53,8,car,none",
    ]
    result = read_content(REFERENCE_CSV + "\n".join(invalid_rows))
    assert result.row_count == 8
    assert result.skipped_rows == {
        "no position": [5],
        "position is (0, 0)": [6],
        "impossible position": [7],
        "no readable date": [8],
        "more cells than the header": [9],
    }


def test_person_rows_merge_into_crashes_without_personal_data(read_content):
    content = (
        "Crash ID,year,lon,lat,role,hurt,name\nA7,2020,1,2,Driver,0,X\nA7,2020,,,Peatón,2,Y\nB,2020,1,2,Driver,0,Z\n"
    )
    crashes = read_content(content, pedestrian=["ROLE=peaton"], serious=["hurt>1"]).crash_set.crashes
    assert crashes[["pedestrian", "severity"]].to_numpy().tolist() == [[True, "serious"], [False, "lesser"]]
    assert not {"A7", "X"} & set(crashes.astype(str).to_numpy().ravel())


def test_person_rows_require_an_id_column(read_content):
    rows = [f"{index},2020-01-{index + 1},1.{index},2,pedestrian\n" for index in range(30)]
    content = "ref,date,lon,lat,mode\n" + "".join(row * 2 for row in rows)
    with pytest.raises(InvalidInputError, match="`id`", check=lambda error: error.code == "missing_id_column"):
        read_content(content)
    assert len(read_content(content, id="ref").crash_set.crashes) == 30
    assert len(read_content(content, id="none").crash_set.crashes) == 60


@pytest.mark.parametrize(
    ("content", "options", "code", "message"), INVALID_FILES, ids=[case[2] for case in INVALID_FILES]
)
def test_invalid_file_is_rejected_with_a_code_and_parameters(read_content, content, options, code, message):
    with pytest.raises(InvalidInputError, match=message) as error:
        read_content(content, **options)
    assert error.value.code == code
    text = str(error.value)
    referenced_options = {name for name in CrashOptions.model_fields if f"`{name}`" in text or f"`{name}=" in text}
    assert set(error.value.parameters) == referenced_options
    assert "--" not in text


def test_rule_distinguishes_comparison_symbols_in_an_explicit_encoding(read_content):
    content = "year,lon,lat,тип\n2020,1,2,<пеш\n2020,1,2,>пеш\n".encode("cp1251")
    crashes = read_content(content, encoding="CP1251", pedestrian=["ТИП=<Пеш"]).crash_set.crashes
    assert list(crashes["pedestrian"]) == [True, False]


def test_fatal_subset_is_inferred_from_severities(read_content):
    content = "year,lon,lat,mode,severity\n" + "".join(f"2020,1.{index},2,pedestrian,fatal\n" for index in range(25))
    assert read_content(content).crash_set.coverage.description == "fatal pedestrian crashes"


def parse_flags(arguments):
    """Convert command-line arguments such as ["--date-format", "%Y"] to options."""
    values = {"pedestrian": []}
    for flag, value in batched(arguments, 2, strict=True):
        if flag == "--pedestrian":
            values["pedestrian"].append(value)
        else:
            values[flag.removeprefix("--").replace("-", "_")] = value
    return CrashOptions(**values)


@pytest.mark.slow
def test_real_agency_files_give_the_expected_counts(real_data):
    directory = real_data / "crash_files"
    for file_name, expected in json.loads((directory / "expected.json").read_text()).items():
        options = parse_flags(expected["flags"])
        if "refused" in expected:
            with pytest.raises(InvalidInputError, match=expected["refused"]):
                read_crashes(directory / file_name, options)
            continue
        result = read_crashes(directory / file_name, options)
        crashes = result.crash_set.crashes
        assert result.row_count == expected["rows"], file_name
        assert crashes["pedestrian"].sum() == expected["pedestrian_crashes"], file_name
        for axis, value in expected.get("first_position", {}).items():
            assert crashes[axis][0] == pytest.approx(value, abs=1e-4), file_name
