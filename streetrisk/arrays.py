"""NumPy array type aliases and group-by helpers."""

import numpy as np
import scipy  # Submodules load on first use, which keeps them out of the start-up time.
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
Float32Array = NDArray[np.float32]
IntArray = NDArray[np.int64]
Int32Array = NDArray[np.int32]
UInt8Array = NDArray[np.uint8]
BoolArray = NDArray[np.bool_]


def label_components(node_count: int, sources: IntArray, targets: IntArray) -> IntArray:
    """Return each node's connected component, [node_count], given undirected edges from `sources` to `targets`."""
    graph = scipy.sparse.coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(node_count, node_count))
    _, labels = scipy.sparse.csgraph.connected_components(graph, directed=False)
    return np.asarray(labels, np.int64)


def sum_by_group(groups: IntArray, values: FloatArray | IntArray | BoolArray, group_count: int) -> FloatArray:
    """Sum `values`, [n] or [n, k], by the group indices `groups`, [n]. Return [group_count] or [group_count, k]."""
    if values.ndim == 2:
        return np.column_stack([sum_by_group(groups, column, group_count) for column in values.T])
    return np.bincount(groups, values, group_count).astype(np.float64, copy=False)
