import copy
from pathlib import Path

import pytest
import torch

from streetrisk.errors import InvalidInputError
from streetrisk.inference import load_stride_checkpoint
from tests.support.devices import DEVICES
from tests.support.stride_reference import (
    compute_query_errors,
    generate_reference_tensors,
    read_reference_case,
    read_tensor_table,
    save_checkpoint,
)


@pytest.fixture(scope="module")
def model(stride_checkpoint):
    return load_stride_checkpoint(stride_checkpoint)


@pytest.fixture(scope="module")
def zero_tensors():
    """Tensors with the checkpoint's names and shapes. Each is one broadcast element, so a file of them is small."""
    return {row["name"]: torch.zeros(()).expand(row["shape"]) for row in read_tensor_table()}


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["case_a", "case_b"])
def test_output_matches_the_reference(model, case, device):
    image, lon_lat, expected = read_reference_case(case, device)
    model = copy.deepcopy(model).to(device)
    with torch.inference_mode():
        output = model(image, lon_lat)
    assert compute_query_errors(output.boxes, expected["boxes"]).median() < 5e-4
    assert compute_query_errors(output.logits, expected["logits"]).median() < 1.5e-2
    assert output.collisions.item() == pytest.approx(expected["collisions"].item(), rel=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["case_a", "case_b"])
def test_every_query_matches_the_reference_given_its_anchors(model, case):
    image, lon_lat, expected = read_reference_case(case)
    pyramid = model.encode(model.backbone(image))
    queries = model.build_queries(expected["anchors"].view(1, -1, 4))
    predictions, states = model.decoder(queries, pyramid.tokens, pyramid.shapes)
    assert compute_query_errors(predictions[-1].boxes, expected["boxes"]).max() < 1e-4
    assert compute_query_errors(predictions[-1].logits, expected["logits"]).max() < 1e-3
    features = model.collision_module.build_features(states, pyramid.visual, lon_lat)
    assert compute_query_errors(features, expected["pcpm_input"]).max() < 1e-3


@pytest.mark.slow
def test_images_in_a_batch_are_independent(model):
    image, lon_lat, _ = read_reference_case("case_a")
    batch_output = model(torch.cat([image.flip(-1), image]), lon_lat.repeat(2, 1))
    single_output = model(image, lon_lat)
    assert compute_query_errors(batch_output.boxes[1:], single_output.boxes[0]).median() < 5e-4
    assert compute_query_errors(batch_output.boxes[:1], single_output.boxes[0]).median() > 0.01


@pytest.mark.slow
def test_checkpoint_without_a_collision_module_predicts_no_count(tmp_path):
    tensors = {name: tensor for name, tensor in generate_reference_tensors().items() if not name.startswith("reg")}
    image, lon_lat, expected = read_reference_case("case_a")
    output = load_stride_checkpoint(save_checkpoint(tmp_path / "detector.pth", tensors))(image, lon_lat)
    assert output.collisions is None
    assert compute_query_errors(output.boxes, expected["boxes"]).median() < 5e-4


@pytest.mark.slow
def test_tiled_cpu_inference_matches_the_training_path_of_the_backbone(model):
    image = torch.randn(1, 3, 651, 1290, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        tiled = model.backbone(image)
    torch.testing.assert_close(tiled.tokens, model.backbone(image).tokens, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"regressor.4.bias": None}, "1 missing"),
        ({"transformer.tgt_embed.weight": torch.zeros(300, 256)}, "1 of another shape"),
        ({"regressor.4.bias": torch.tensor([torch.nan])}, "1 not finite"),
        ({"mask_head.weight": torch.zeros(1)}, "1 unknown"),
    ],
)
def test_mismatched_tensors_are_rejected(zero_tensors, tmp_path, changes, message):
    tensors = {name: tensor for name, tensor in (zero_tensors | changes).items() if tensor is not None}
    with pytest.raises(InvalidInputError, match=message):
        load_stride_checkpoint(save_checkpoint(tmp_path / "other.pth", tensors))


def test_loading_a_checkpoint_executes_no_code(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "marker",)

    torch.save({"model": {}, "args": FileCreator()}, tmp_path / "code.pth")
    with pytest.raises(InvalidInputError, match="never loaded"):
        load_stride_checkpoint(tmp_path / "code.pth")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("byte_count", [0, 10, 100_000])
def test_truncated_checkpoint_is_rejected(tmp_path, byte_count):
    path = save_checkpoint(tmp_path / "checkpoint.pth", {"weight": torch.zeros(100_000)})
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InvalidInputError, match="not a complete PyTorch checkpoint"):
        load_stride_checkpoint(path)
