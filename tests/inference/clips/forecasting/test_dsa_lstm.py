import torch

from streetrisk.inference.clips.card import ForecasterConfig
from streetrisk.inference.clips.forecasting.dsa_lstm import DsaLstm


def test_output_is_independent_of_absent_objects_and_later_frames():
    torch.manual_seed(0)
    model = DsaLstm(ForecasterConfig(frame_features=4, object_features=5, embedding=8, hidden=8)).eval()
    frames = torch.randn(1, 6, 4)
    objects = torch.randn(1, 6, 3, 5)
    is_present = torch.rand(1, 6, 3) < 0.6
    is_present[0, 2] = False
    expected = model(frames, objects, is_present)
    torch.testing.assert_close(expected.attention.sum(-1), is_present.any(-1).float())

    objects[~is_present] = 100
    first_part = model(frames[:, :4], objects[:, :4], is_present[:, :4])
    second_part = model(frames[:, 4:], objects[:, 4:], is_present[:, 4:], first_part.state)
    torch.testing.assert_close(torch.cat([first_part.logits, second_part.logits], 1), expected.logits)
