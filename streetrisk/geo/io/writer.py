"""A writer of features, in the format that the output file's extension specifies."""

import io
import tempfile
import warnings
import zipfile
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from streetrisk.atomic_write import write_atomically
from streetrisk.errors import InvalidInputError, UnsupportedFormatError
from streetrisk.geo.crs import WGS84
from streetrisk.geo.io.reader import HAS_FEATURE_IDS_ATTRIBUTE

MEDIA_TYPES = {
    "geojson": "application/geo+json",
    "gpkg": "application/geopackage+sqlite3",
    "parquet": "application/vnd.apache.parquet",
    "csv": "text/csv",
    "zip": "application/zip",
}
_FORMAT_ALIASES = {"json": "geojson", "geoparquet": "parquet", "geopackage": "gpkg", "shapefile": "zip"}
_FORMULA_PATTERN = r"\s*[=+\-@]|[\t\r]"
_NUMBER_PATTERN = r"[-+]?\d+([.,]\d+)?"


def parse_output_format(name: str) -> str:
    """Return the key of `MEDIA_TYPES` for a file name, an extension or a format name."""
    extension = name.lower().rpartition(".")[2]
    output_format = _FORMAT_ALIASES.get(extension, extension)
    if output_format not in MEDIA_TYPES:
        raise UnsupportedFormatError(
            f"Unsupported output format {name!r}. Expected {', '.join(MEDIA_TYPES)} (a zipped shapefile).",
            code="unsupported_output_format",
        )
    return output_format


def add_columns(features: gpd.GeoDataFrame, new_columns: pd.DataFrame) -> gpd.GeoDataFrame:
    """Return `features` plus `new_columns`. An existing column with a colliding name is renamed to `input_NAME`."""
    used_names = {str(name).lower() for name in [*features.columns, *new_columns.columns]}
    renames = {}
    for name in features.columns:
        if str(name).lower() in new_columns.columns:
            new_name = name
            while new_name.lower() in used_names:
                new_name = f"input_{new_name}"
            used_names.add(new_name.lower())
            renames[name] = new_name
    return features.rename(columns=renames).assign(**new_columns.set_axis(features.index))


def write_features(features: gpd.GeoDataFrame, path: Path, *, layer: str) -> None:
    """Write `features` atomically. GeoJSON and CSV are in WGS 84, and the other formats keep the features' CRS."""
    output_format = parse_output_format(path.name)
    if not path.parent.is_dir():
        raise InvalidInputError(f"The directory {path.parent} does not exist.", code="directory_not_found")
    with write_atomically(path) as temporary_path:
        try:
            match output_format:
                case "parquet":
                    features.to_parquet(temporary_path, index=False)
                case "csv":
                    wkt = features.geometry.to_crs(WGS84).to_wkt(rounding_precision=7)
                    temporary_path.write_bytes(to_csv(pd.DataFrame(features).assign(geometry=wkt)))
                case "geojson":
                    _write_geojson(features, temporary_path, layer)
                case "gpkg":
                    _write_geopackage(features, temporary_path, layer)
                case _:
                    _write_zipped_shapefile(features, temporary_path, layer)
        except (DataSourceError, DataLayerError, UnicodeDecodeError) as error:
            reason = str(error).replace(str(temporary_path.parent), "")
            raise InvalidInputError(
                f"The features cannot be written as {output_format} ({reason}). Use the parquet format.",
                code="unwritable_features",
            ) from error


def to_csv(table: pd.DataFrame) -> bytes:
    """Encode `table` as CSV. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    header = _escape_formulas(pd.Series(table.columns, dtype="str")).to_pylist()
    columns = [_escape_formulas(column) for _, column in table.items()]
    buffer = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns, header), buffer)
    return buffer.getvalue()


def _escape_formulas(column: pd.Series) -> pa.Array:
    if not pd.api.types.is_numeric_dtype(column):
        column = column.astype("str")
        is_formula = column.str.match(_FORMULA_PATTERN)
        if is_formula.any():
            column = column.mask(is_formula & ~column.str.fullmatch(_NUMBER_PATTERN), "'" + column)
    return pa.array(column)


def _write_geojson(features: gpd.GeoDataFrame, path: Path, layer: str) -> None:
    layer_options = {"COORDINATE_PRECISION": "8"}
    if features.attrs.get(HAS_FEATURE_IDS_ATTRIBUTE):
        layer_options["ID_FIELD"] = "id"
    _write_with_gdal(features.to_crs(WGS84), path, "GeoJSON", layer, layer_options)


def _write_geopackage(features: gpd.GeoDataFrame, path: Path, layer: str) -> None:
    layer_options = {}
    # GDAL makes a `fid` column the primary key, which must hold unique integers.
    fids = next((features[name] for name in features.columns if name.lower() == "fid"), None)
    if fids is not None and not (pd.api.types.is_integer_dtype(fids) and fids.is_unique and fids.notna().all()):
        layer_options["FID"] = "streetrisk_fid"
    # Older versions of GDAL and QGIS warn about GeoPackage 1.4.
    _write_with_gdal(features, path, "GPKG", layer, layer_options, dataset_options={"VERSION": "1.2"})


def _write_zipped_shapefile(features: gpd.GeoDataFrame, path: Path, layer: str) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        _write_with_gdal(features, Path(directory, f"{layer}.shp"), "ESRI Shapefile", layer)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for member_path in sorted(Path(directory).iterdir()):
                archive.write(member_path, member_path.name)


def _write_with_gdal(
    features: gpd.GeoDataFrame,
    path: Path,
    driver: str,
    layer: str,
    layer_options: dict[str, str] | None = None,
    dataset_options: dict[str, str] | None = None,
) -> None:
    with warnings.catch_warnings():
        # GDAL warns about each column name that it truncates to a shapefile's ten characters.
        warnings.simplefilter("ignore", RuntimeWarning)
        pyogrio.write_dataframe(
            features,
            path,
            driver=driver,
            layer=layer,
            use_arrow=True,
            layer_options=layer_options,
            dataset_options=dataset_options,
        )
