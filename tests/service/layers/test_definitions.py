import pytest

from streetrisk.service.layers.definitions import LAYERS
from streetrisk.store.queries.layers import LayerFilter, build_feature_query


@pytest.mark.parametrize("layer_name", LAYERS)
def test_each_field_is_a_column_of_its_declared_type(layer_name):
    layer = LAYERS[layer_name]
    columns = build_feature_query(layer_name, LayerFilter(), {}).selected_columns
    for name, field in layer.feature_fields.items():
        # An H3 index is stored as an integer, and published as hexadecimal text.
        assert columns[name].type.python_type is (int if name == "h3" else field.type.python), name
    assert set(layer.key_names) <= layer.feature_fields.keys()
