"""A vectorised encoder of Mapbox Vector Tile 2.1 layers.

An encoded feature consists only of varints, so NumPy lays out the integers of all features in one array and encodes
them in one pass.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streetrisk.arrays import BoolArray, Int32Array, IntArray
from streetrisk.geo.tiles.geometry import GeometryArray
from streetrisk.geo.tiles.grid import EXTENT

# Protobuf field keys from vector_tile.proto, each `field_number << 3 | wire_type`.
_WIRE_VARINT = 0
_WIRE_FIXED64 = 1
_WIRE_DELIMITED = 2
_TILE_LAYER = 3 << 3 | _WIRE_DELIMITED
_LAYER_NAME = 1 << 3 | _WIRE_DELIMITED
_LAYER_FEATURE = 2 << 3 | _WIRE_DELIMITED
_LAYER_KEY = 3 << 3 | _WIRE_DELIMITED
_LAYER_VALUE = 4 << 3 | _WIRE_DELIMITED
_LAYER_EXTENT = 5 << 3 | _WIRE_VARINT
_LAYER_VERSION = 15 << 3 | _WIRE_VARINT
_FEATURE_TAGS = 2 << 3 | _WIRE_DELIMITED
_FEATURE_TYPE = 3 << 3 | _WIRE_VARINT
_FEATURE_GEOMETRY = 4 << 3 | _WIRE_DELIMITED
_VALUE_STRING = 1 << 3 | _WIRE_DELIMITED
_VALUE_DOUBLE = 3 << 3 | _WIRE_FIXED64
_VALUE_SINT = 6 << 3 | _WIRE_VARINT
_VALUE_BOOL = 7 << 3 | _WIRE_VARINT

# Geometry command ids. A command is encoded as `repeat_count << 3 | id`.
_MOVE_TO = 1
_LINE_TO = 2
_CLOSE_PATH = 7

_GEOMETRY_TYPES = {"point": 1, "line": 2, "polygon": 3}
_COMMANDS_PER_PART = {"point": 1, "line": 2, "polygon": 3}
# Fills the slots of a null property in an integer array, and is not encoded.
_ABSENT = -1
# A double is always 9 bytes: its field key, and 8 bytes of data.
_DOUBLE_HEADER = bytes([_LAYER_VALUE, 9, _VALUE_DOUBLE])
_DOUBLE_RECORD = np.dtype([("header", "S3"), ("value", "<f8")])


def encode_layer(name: str, geometries: GeometryArray, columns: Mapping[str, pa.Array]) -> bytes:
    """Encode a tile with one layer. Null properties are omitted.

    `geometries` are in tile coordinates, and their `feature_indices` are row indices of `columns`.
    """
    feature_indices = geometries.feature_indices
    is_first_part = np.ones(len(feature_indices), bool)
    is_first_part[1:] = feature_indices[1:] != feature_indices[:-1]
    commands, part_offsets = _build_commands(geometries, is_first_part)
    feature_offsets = part_offsets[is_first_part]
    geometry_sizes = np.add.reduceat(_count_varint_bytes(commands), feature_offsets, dtype=np.int32)

    properties = pa.record_batch(dict(columns)).take(feature_indices[is_first_part])
    tags, encoded_values = _build_tags(properties.columns)
    headers = _build_feature_headers(tags, _GEOMETRY_TYPES[geometries.kind], geometry_sizes)
    layer_fields = [
        _VERSION_AND_EXTENT,
        _encode_field(_LAYER_NAME, name.encode()),
        _encode_varints(_interleave_headers(headers, commands, feature_offsets)),
        *(_encode_field(_LAYER_KEY, key.encode()) for key in columns),
        *encoded_values,
    ]
    return _encode_field(_TILE_LAYER, b"".join(layer_fields))


def _build_commands(geometries: GeometryArray, is_first_part: BoolArray) -> tuple[Int32Array, IntArray]:
    """Return the command integers of all parts, and the offset of each part. A point feature has only one point."""
    points = geometries.points.astype(np.int32, "C")
    part_starts = geometries.part_starts
    # Copying and comparing a point as one int64 is much faster than as a row of two int32.
    packed_points = points.view(np.int64)[:, 0]
    if geometries.kind == "polygon":
        # ClosePath replaces a ring's last point, and leaves the cursor on the point before it.
        last_indices = part_starts + geometries.part_sizes - 1
        packed_points[last_indices] = packed_points[last_indices - 1]
    deltas = np.empty_like(points)
    np.subtract(points[1:], points[:-1], out=deltas[1:])
    packed_deltas = deltas.view(np.int64)[:, 0]
    # The cursor starts at (0, 0) in each feature.
    feature_starts = part_starts[is_first_part]
    packed_deltas[feature_starts] = packed_points[feature_starts]
    is_drawn = packed_deltas != 0
    is_drawn[part_starts] = True
    point_counts = np.add.reduceat(is_drawn, part_starts, dtype=np.int64)
    deltas = packed_deltas[is_drawn].view(np.int32)

    command_count = _COMMANDS_PER_PART[geometries.kind]
    part_lengths = 2 * point_counts + command_count
    part_ends = part_lengths.cumsum()
    part_offsets = part_ends - part_lengths
    commands: list[tuple[IntArray, IntArray | int]] = [
        (part_offsets, 1 << 3 | _MOVE_TO),
        (part_offsets + 3, (point_counts - 1) << 3 | _LINE_TO),
        (part_ends - 1, 1 << 3 | _CLOSE_PATH),
    ]
    integers = np.empty(part_ends[-1], np.int32)
    is_delta = np.ones(part_ends[-1], bool)
    for offsets, command in commands[:command_count]:
        integers[offsets] = command
        is_delta[offsets] = False
    integers[is_delta] = (deltas << 1) ^ (deltas >> 31)  # zigzag encoding
    return integers, part_offsets


def _build_tags(columns: Sequence[pa.Array]) -> tuple[Int32Array, list[bytes]]:
    """Return the tags, [2 * columns, features], as alternating rows of key and value indices, and the values."""
    tags = np.empty((2 * len(columns), len(columns[0])), np.int32)
    encoded_values = []
    value_count = 0
    for key_index, column in enumerate(columns):
        encoded = column.dictionary_encode()
        value_indices = (encoded.indices.fill_null(_ABSENT) if column.null_count else encoded.indices).to_numpy()
        key_row = 2 * key_index
        tags[key_row] = key_index
        tags[key_row + 1] = value_indices + value_count
        if column.null_count:
            tags[key_row : key_row + 2, value_indices == _ABSENT] = _ABSENT
        distinct_values = encoded.dictionary
        if len(distinct_values):
            encoded_values.append(_encode_values(distinct_values))
            value_count += len(distinct_values)
    return tags, encoded_values


def _build_feature_headers(tags: Int32Array, geometry_type: int, geometry_sizes: Int32Array) -> Int32Array:
    """Return the integers that precede each feature's commands, [features, len(tags) + 8]. Sizes are in bytes."""
    tag_sizes = _count_varint_bytes(tags).sum(axis=0, dtype=np.int32)
    field_sizes = np.array([tag_sizes, geometry_sizes])
    headers = np.empty((len(tags) + 8, len(geometry_sizes)), np.int32)
    headers[0] = _LAYER_FEATURE
    # Three field keys and the geometry type take one byte each.
    headers[1] = 4 + (_count_varint_bytes(field_sizes) + field_sizes).sum(axis=0)
    headers[2] = _FEATURE_TAGS
    headers[3] = tag_sizes
    headers[4:-4] = tags
    headers[-4] = _FEATURE_TYPE
    headers[-3] = geometry_type
    headers[-2] = _FEATURE_GEOMETRY
    headers[-1] = geometry_sizes
    return headers.T


def _interleave_headers(headers: Int32Array, commands: Int32Array, feature_offsets: IntArray) -> Int32Array:
    """Insert each row of `headers` into `commands` at its feature's offset."""
    run_lengths = np.full(2 * len(feature_offsets), headers.shape[1])
    run_lengths[1:-1:2] = feature_offsets[1:] - feature_offsets[:-1]
    run_lengths[-1] = len(commands) - feature_offsets[-1]
    is_header_run = np.zeros(len(run_lengths), bool)
    is_header_run[::2] = True
    is_header = is_header_run.repeat(run_lengths)
    integers = np.empty(len(is_header), np.int32)
    integers[is_header] = headers.ravel()
    integers[~is_header] = commands
    return integers


def _encode_values(values: pa.Array) -> bytes:
    if pa.types.is_floating(values.type):
        records = np.empty(len(values), _DOUBLE_RECORD)
        records["header"] = _DOUBLE_HEADER
        records["value"] = values.to_numpy()
        return records.tobytes()
    items = values.to_pylist()
    if isinstance(items[0], str):
        # `map` keeps the loop over thousands of strings out of the interpreter.
        strings = list(map(str.encode, items))
        headers = map(_encode_string_header, map(len, strings))
        return b"".join(map(bytes.__add__, headers, strings, strict=True))
    return b"".join(map(_encode_boolean if isinstance(items[0], bool) else _encode_integer, items))


@lru_cache(maxsize=1024)
def _encode_string_header(length: int) -> bytes:
    inner_header = _encode_field_header(_VALUE_STRING, length)
    return _encode_field_header(_LAYER_VALUE, len(inner_header) + length) + inner_header


def _encode_integer(value: int) -> bytes:
    zigzag = (value << 1) ^ (value >> 63)
    return _encode_field(_LAYER_VALUE, _encode_varint(_VALUE_SINT) + _encode_varint(zigzag))


def _encode_boolean(value: bool) -> bytes:
    return _encode_field(_LAYER_VALUE, bytes([_VALUE_BOOL, value]))


def _encode_field(field_key: int, content: bytes) -> bytes:
    return _encode_field_header(field_key, len(content)) + content


def _encode_field_header(field_key: int, length: int) -> bytes:
    return _encode_varint(field_key) + _encode_varint(length)


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encode_varint(value >> 7)


def _count_varint_bytes(integers: Int32Array) -> NDArray[np.int8]:
    byte_counts = (integers != _ABSENT).view(np.int8)
    for shift in range(7, int(integers.max()).bit_length(), 7):
        byte_counts += (integers >= 1 << shift).view(np.int8)
    return np.asarray(byte_counts)


def _encode_varints(integers: Int32Array) -> bytes:
    integers = integers[integers != _ABSENT]
    byte_counts = _count_varint_bytes(integers)
    offsets = byte_counts.cumsum(dtype=np.int64) - byte_counts
    output = np.empty(offsets[-1] + byte_counts[-1], np.uint8)
    # Each pass writes the next 7 bits of the integers that have any left.
    while len(integers):
        has_more = integers > 127
        output[offsets] = integers.astype(np.uint8) | (has_more.view(np.uint8) << 7)
        remaining = has_more.nonzero()[0]
        integers = integers[remaining] >> 7
        offsets = offsets[remaining] + 1
    return output.tobytes()


_VERSION_AND_EXTENT = _encode_varints(np.array([_LAYER_VERSION, 2, _LAYER_EXTENT, EXTENT], np.int32))
