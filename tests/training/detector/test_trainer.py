import os
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from streetrisk.errors import InvalidInputError
from streetrisk.progress import ignore_progress
from streetrisk.training.detector import trainer
from streetrisk.training.detector.compact import CompactTrainingConfig, CompactTrainingTask
from streetrisk.training.detector.datasets import LABELS
from streetrisk.training.detector.synthesis.canvas import Window
from streetrisk.training.detector.trainer import Trainer
from streetrisk.training.detector.window_cache import WindowCache
from tests.support.images import make_noise_image
from tests.support.servers import find_free_port
from tests.support.stride_data import write_fold
from tests.training.detector import one_step

CPU = torch.device("cpu")


class ScalarModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.value = nn.Parameter(torch.zeros(()))

    def forward(self, micro_batch):
        return {"value": self.value}


class LinearDecayTask:
    """A task that records the learning rate of each step."""

    micro_batch_count = 1

    def __init__(self, step_count):
        self.module = ScalarModule()
        self.step_count = step_count
        self.learning_rates = []

    def __getitem__(self, step_and_index):
        return {"weight": torch.ones(())}

    def build_optimisers(self):
        optimiser = torch.optim.SGD(self.module.parameters(), lr=8)
        optimiser.register_step_pre_hook(lambda *_: self.learning_rates.append(optimiser.param_groups[0]["lr"]))
        return [optimiser]

    def compute_lr_factor(self, step):
        return 1 - step / self.step_count


def test_extended_run_resumes_with_the_learning_rates_of_the_longer_schedule(tmp_path):
    short_task = LinearDecayTask(step_count=2)
    Trainer(short_task, tmp_path, CPU).train(ignore_progress)
    assert short_task.learning_rates == [8, 4]

    long_task = LinearDecayTask(step_count=4)
    Trainer(long_task, tmp_path, CPU).train(ignore_progress)
    assert long_task.learning_rates == [4, 2]

    with pytest.raises(InvalidInputError, match="has completed 4 steps"):
        Trainer(LinearDecayTask(step_count=3), tmp_path, CPU)


@pytest.mark.slow
@pytest.mark.usefixtures("dinov2")
def test_resumed_run_equals_an_uninterrupted_one(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_STEPS", 2)

    def compose_window(index):
        boxes = np.array([[50, 60, 200, 300]], np.float32)
        return Window(make_noise_image((448, 448), index), boxes, np.array([index]), frozenset(LABELS))

    def copy_run_after_third_step(_, fraction):
        if fraction == 3 / 4:
            shutil.copytree(tmp_path / "uninterrupted", tmp_path / "interrupted")

    cache = WindowCache(tmp_path, compose_window, store_features=True)
    config = CompactTrainingConfig(windows=2, steps=4, batch=2)
    uninterrupted_task = CompactTrainingTask(config, cache)
    Trainer(uninterrupted_task, tmp_path / "uninterrupted", CPU).train(copy_run_after_third_step)
    resumed_task = CompactTrainingTask(config, cache)
    resumed_trainer = Trainer(resumed_task, tmp_path / "interrupted", CPU)
    assert resumed_trainer.step == 2
    resumed_trainer.train(ignore_progress)
    torch.testing.assert_close(resumed_task.model.state_dict(), uninterrupted_task.model.state_dict())


@pytest.mark.slow
def test_two_processes_with_checkpointing_compute_the_gradients_of_one_without(tmp_path, request):
    annotation_path = write_fold(tmp_path, fold_number=1, image_count=4)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    subprocess.run(
        [*torchrun, *address, one_step.__file__, annotation_path, tmp_path / "distributed"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        check=True,
        timeout=600,
    )
    distributed_gradients = torch.load(tmp_path / "distributed" / "gradients.pt")

    # A different thread count changes the rounding, which can change the selected queries.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    expected_gradients = one_step.compute_gradients(annotation_path, tmp_path / "single", checkpointing=False)
    assert expected_gradients["backbone.layer2.0.conv1.weight"].abs().sum() > 0
    for name, expected in expected_gradients.items():
        assert (distributed_gradients[name] - expected).norm() <= 1e-3 * expected.norm() + 1e-8, name
