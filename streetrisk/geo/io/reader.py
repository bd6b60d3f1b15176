"""A reader of GIS files. GDAL receives only formats that cannot reference another file or a URL."""

import shutil
import tempfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pyogrio

from streetrisk.errors import InvalidInputError, UnsupportedFormatError
from streetrisk.geo.crs import WGS84, is_horizontal_crs, parse_crs
from streetrisk.geo.io import geopackage
from streetrisk.geo.io.formats import SHAPEFILE_MAGIC, detect_format, translate_read_errors
from streetrisk.geo.io.geojson import scan_geojson
from streetrisk.geo.io.graphml import read_graphml
from streetrisk.geo.io.limits import check_byte_size, check_table_size

# A key of `DataFrame.attrs`. If true, the `id` column holds GeoJSON feature ids and is not a property.
HAS_FEATURE_IDS_ATTRIBUTE = "feature_ids"

_SHAPEFILE_SUFFIXES = (".shp", ".shx", ".dbf", ".prj", ".cpg")
_SHX_HEADER_BYTES = 100
_SHX_RECORD_BYTES = 8
_ZIP_ENCRYPTED_FLAG = 1
_BATCH_ROWS = 20_000


def read_features(path: Path, *, geometry: str, layer: str | None = None, crs: str | None = None) -> gpd.GeoDataFrame:
    """Read all features and columns of `layer`, which defaults to the only layer of type `geometry`, such as "Point".

    `crs` overrides the file's CRS. Without either, the CRS is WGS 84, and `to_wgs84` rejects values out of its range.
    """
    requested_crs = parse_crs(crs) if crs else None
    features = _read_by_format(path, geometry, layer)
    file_crs = features.crs if features.crs and is_horizontal_crs(features.crs) else WGS84
    features.set_crs(requested_crs or file_crs, allow_override=True, inplace=True)
    return features


def _read_by_format(path: Path, geometry_type: str, layer: str | None) -> gpd.GeoDataFrame:
    match detect_format(path):
        case "gpkg":
            return _read_geopackage(path, geometry_type, layer)
        case "geojson":
            return _read_geojson(path)
        case "shapefile":
            return _read_zipped_shapefile(path, geometry_type, layer)
        case "parquet":
            return _read_parquet(path)
        case "graphml":
            return read_graphml(path)
    raise UnsupportedFormatError(
        "The file is not a GeoPackage, GeoJSON, zipped shapefile, GeoParquet or GraphML file. "
        "Export it in one of these formats. Streets can also be OSM PBF."
    )


def _read_geopackage(path: Path, geometry_type: str, layer: str | None) -> gpd.GeoDataFrame:
    with translate_read_errors("GeoPackage"):
        geopackage.check_tables(path)
        # The prefix stops any other GDAL driver from opening the file.
        source = f'GPKG:"{path.resolve()}"'
        selected_layer = _select_layer(dict(pyogrio.list_layers(source)), geometry_type, layer)
        check_table_size(geopackage.count_rows(path, selected_layer))
        return _read_with_gdal(source, selected_layer)


def _read_geojson(path: Path) -> gpd.GeoDataFrame:
    feature_ids, feature_count = scan_geojson(path)
    with translate_read_errors("GeoJSON file"):
        features = _read_with_gdal(f"GeoJSON:{path.resolve()}", None, DATE_AS_STRING="YES")
    if feature_count not in (None, len(features)):
        raise InvalidInputError(
            f'Only {len(features):,} of the {feature_count:,} features have "type": "Feature". Export the file again.',
            code="invalid_geojson",
        )
    # GDAL uses numeric feature ids as its row ids, and returns no column for them.
    if len(feature_ids) == len(features) and any(value is not None for value in feature_ids):
        is_int64 = all(type(value) is int and abs(value) < 2**63 for value in feature_ids)
        ids = pd.Series(feature_ids, dtype="Int64" if is_int64 else "str")
        if "id" not in features or features["id"].astype("str").equals(ids.astype("str")):
            features.attrs[HAS_FEATURE_IDS_ATTRIBUTE] = "id" not in features or not is_int64
            features["id"] = ids
    return features


def _read_zipped_shapefile(path: Path, geometry_type: str, layer: str | None) -> gpd.GeoDataFrame:
    with translate_read_errors("zipped shapefile"), tempfile.TemporaryDirectory() as directory:
        shp_paths = _unpack_shapefiles(path, Path(directory))
        layer_types = {name: pyogrio.list_layers(shp_path)[0][1] for name, shp_path in shp_paths.items()}
        shp_path = shp_paths[_select_layer(layer_types, geometry_type, layer)]
        index_bytes = shp_path.with_suffix(".shx").stat().st_size
        check_table_size((index_bytes - _SHX_HEADER_BYTES) // _SHX_RECORD_BYTES)
        return _read_with_gdal(str(shp_path), None)


def _unpack_shapefiles(path: Path, directory: Path) -> dict[str, Path]:
    """Unpack each shapefile under a generated name, and return the .shp paths by their stems in the archive."""
    paths_by_stem: dict[str, Path] = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            member_path = PurePosixPath(member.filename)
            suffix = member_path.suffix.lower()
            # macOS adds a metadata file named ._NAME for each file that it zips.
            if suffix not in _SHAPEFILE_SUFFIXES or member_path.name.startswith("._"):
                continue
            if member.flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise InvalidInputError(
                    "The zip archive is encrypted. Zip the shapefile without a password.", code="encrypted_archive"
                )
            stem = str(member_path.with_suffix(""))
            shp_path = paths_by_stem.setdefault(stem, directory / f"{len(paths_by_stem)}.shp")
            with archive.open(member) as source, shp_path.with_suffix(suffix).open("wb") as target:
                shutil.copyfileobj(source, target)
    shp_paths = {stem: shp_path for stem, shp_path in paths_by_stem.items() if shp_path.exists()}
    if not shp_paths:
        raise UnsupportedFormatError("The zip archive contains no shapefile. Unpack it and use the file inside.")
    for stem, shp_path in shp_paths.items():
        if not _is_complete_shapefile(shp_path):
            raise InvalidInputError(
                f"The shapefile {stem} is incomplete. Zip its .shp, .shx, .dbf and .prj files together.",
                code="incomplete_shapefile",
            )
    return shp_paths


def _is_complete_shapefile(shp_path: Path) -> bool:
    with shp_path.open("rb") as file:
        has_magic = file.read(len(SHAPEFILE_MAGIC)) == SHAPEFILE_MAGIC
    return has_magic and shp_path.with_suffix(".shx").exists() and shp_path.with_suffix(".dbf").exists()


def _read_parquet(path: Path) -> gpd.GeoDataFrame:
    with translate_read_errors("GeoParquet file"):
        _check_parquet_size(path)
        features = gpd.read_parquet(path)
    keep_index = any(features.index.names) and not set(features.index.names) & set(features.columns)
    return _normalise_geometry_columns(features.reset_index(drop=not keep_index))


def _check_parquet_size(path: Path) -> None:
    metadata = pq.read_metadata(path)
    check_table_size(metadata.num_rows, metadata.num_columns)
    check_byte_size(sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups)))
    # Dictionary encoding stores a repeated string once, but each row holds a copy after reading.
    string_columns = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
    decoded_bytes = 0
    with pq.ParquetFile(path, read_dictionary=string_columns) as file:
        for batch in file.iter_batches(columns=[name for name in string_columns if name in file.schema_arrow.names]):
            for column in batch.columns:
                if isinstance(column, pa.DictionaryArray):
                    decoded_bytes += pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
            check_byte_size(decoded_bytes)


def _normalise_geometry_columns(features: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Name the active geometry column `geometry`. Convert the others to WKT, since only Parquet can store several."""
    inactive_columns = [name for name in features.select_dtypes("geometry") if name != features.geometry.name]
    features = features.assign(**{name: features[name].to_wkt() for name in inactive_columns})
    if features.geometry.name == "geometry":
        return features
    return features.rename(columns={"geometry": "input_geometry"}).rename_geometry("geometry")


def _select_layer(layer_types: dict[str, str | None], geometry_type: str, layer: str | None) -> str:
    """Return `layer`, or else the only layer of `geometry_type`, or else the only layer with geometry."""
    if layer in layer_types:
        return str(layer)
    spatial_layers = {name: layer_type for name, layer_type in layer_types.items() if layer_type}
    matching_layers = [name for name, layer_type in spatial_layers.items() if geometry_type in layer_type]
    candidates = matching_layers or list(spatial_layers)
    if layer is None and len(candidates) == 1:
        return candidates[0]
    raise InvalidInputError(
        f"The file has the layers {', '.join(layer_types) or '(none)'}. Set `layer` to one of them.",
        code="ambiguous_layer",
        parameters=["layer"],
    )


def _read_with_gdal(source: str, layer: str | None, **open_options: str) -> gpd.GeoDataFrame:
    """Read a layer in batches, and check the size limits after each."""
    batches = []
    row_count = 0
    size_bytes = 0
    with pyogrio.open_arrow(
        source, layer=layer, return_fids=layer is not None, batch_size=_BATCH_ROWS, use_pyarrow=True, **open_options
    ) as (metadata, reader):
        for batch in reader:
            row_count += batch.num_rows
            size_bytes += batch.nbytes
            check_table_size(row_count, batch.num_columns)
            check_byte_size(size_bytes)
            batches.append(batch)
        table = pa.Table.from_batches(batches, reader.schema)
    geometry_column = metadata["geometry_name"] or "wkb_geometry"
    if geometry_column not in table.column_names:
        raise InvalidInputError(
            "The file has no geometry column. Export it with its geometry.", code="missing_geometry"
        )
    geometries = gpd.GeoSeries.from_wkb(table[geometry_column].to_numpy(), crs=metadata["crs"], on_invalid="ignore")
    attributes = table.drop_columns(geometry_column).to_pandas(types_mapper=_to_nullable_dtype)
    if not len(attributes.columns):
        return gpd.GeoDataFrame(geometry=geometries)
    return gpd.GeoDataFrame(attributes.set_axis(range(len(attributes))), geometry=geometries)


def _to_nullable_dtype(arrow_type: pa.DataType) -> Any:
    """Keep 64-bit ids exact in a column with nulls, which a NumPy dtype would round to floats."""
    if pa.types.is_integer(arrow_type):
        return pd.Int64Dtype()
    return pd.BooleanDtype() if pa.types.is_boolean(arrow_type) else None
