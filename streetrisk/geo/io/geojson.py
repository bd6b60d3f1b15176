"""Validation of a GeoJSON file before GDAL opens it."""

import json
from pathlib import Path
from typing import Any

from streetrisk.errors import InvalidInputError
from streetrisk.geo.io.limits import check_table_size, count_occurrences

# Replaces a parsed object whose `type` is a link or a URL.
_LINK_OBJECT = object()


def scan_geojson(path: Path) -> tuple[list[Any], int | None]:
    """Return the feature ids, and the length of the `features` array if there is one.

    Rejects a `crs` of type link, which GDAL would fetch. Discards each feature once it is parsed, to save memory.
    """
    check_table_size(count_occurrences(path, b'"Feature"'))
    feature_ids: list[Any] = []
    property_names: set[str] = set()

    def reduce_object(members: list[tuple[str, Any]]) -> object:
        """Reduce a link to `_LINK_OBJECT`, a collection to its length, and a feature to None."""
        is_link = False
        is_feature = False
        feature_count = None
        for key, value in members:
            if key == "properties" and type(value) is dict:
                # GDAL creates a column for each property of any feature.
                property_names.update(value)
                check_table_size(len(feature_ids), len(property_names))
            if key == "features" and type(value) is list:
                feature_count = len(value)
            if value is _LINK_OBJECT and key[:3].lower() == "crs":
                raise InvalidInputError(
                    "The GeoJSON's crs member is a link, and links are not followed. Save the file in WGS 84.",
                    code="external_reference",
                )
            if type(value) is str and key[:4].lower() == "type":
                is_link = is_link or value[:4].lower().startswith(("link", "url"))
                if value == "Feature":
                    feature_ids.append(dict(members).get("id"))
                    is_feature = True
        if is_link:
            return _LINK_OBJECT
        if is_feature or feature_count is not None:
            return feature_count
        return dict(members)

    try:
        root = json.loads(path.read_bytes(), object_pairs_hook=reduce_object)
    except RecursionError as error:
        raise InvalidInputError(
            "The GeoJSON is nested more than 900 levels deep. Flatten its properties.", code="invalid_geojson"
        ) from error
    except ValueError as error:
        raise InvalidInputError(
            f"The file is not valid GeoJSON ({error}). Export it again.", code="invalid_geojson"
        ) from error
    return feature_ids, root if type(root) is int else None
