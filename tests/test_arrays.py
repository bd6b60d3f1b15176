import numpy as np

from streetrisk.arrays import label_components, sum_by_group


def test_nodes_joined_by_edges_share_a_component_label():
    assert label_components(5, np.array([0, 4]), np.array([2, 2])).tolist() == [0, 1, 0, 2, 0]


def test_group_sums_include_empty_groups_and_all_columns():
    sums = sum_by_group(np.array([0, 2, 0]), np.array([[1, 10], [2, 20], [3, 30]]), group_count=4)
    assert sums.tolist() == [[4, 40], [0, 0], [2, 20], [0, 0]]
