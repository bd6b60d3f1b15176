"""The training loop of every panorama detector. It runs on one or many processes, and resumes deterministically."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import send_to_device
from torch import nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader

from streetrisk.atomic_write import write_atomically
from streetrisk.errors import InvalidInputError
from streetrisk.progress import ProgressCallback
from streetrisk.training.detector.loss_plot import render_loss_plot
from streetrisk.training.detector.targets import MicroBatch

CHECKPOINT_INTERVAL_STEPS = 100
_CHECKPOINT_FILE = "checkpoint.pt"
_LOSS_LOG_FILE = "losses.jsonl"
_LOSS_PLOT_FILE = "losses.svg"
_MAX_GRADIENT_NORM = 0.1


class TrainingTask(Protocol):
    """A model with its data and optimisers. The processes divide a step's micro-batches, and sum their gradients."""

    module: nn.Module
    """Maps a micro-batch to the terms of its loss, by name."""
    step_count: int
    micro_batch_count: int
    """The number of micro-batches in each step, over all processes."""

    def __getitem__(self, step_and_index: tuple[int, int]) -> MicroBatch:
        """Return one micro-batch of one step, deterministically."""

    def build_optimisers(self) -> Sequence[torch.optim.Optimizer]:
        """Build the optimisers. The trainer calls this after it has moved `module` to its device."""

    def compute_lr_factor(self, step: int) -> float:
        """Return the multiplier of every learning rate at `step`."""


def create_accelerator(device: torch.device) -> Accelerator:
    """Join this process with any others that `accelerate launch` started."""
    # A micro-batch with no object, or a model with no denoising, leaves some parameters without a gradient.
    ddp_options = DistributedDataParallelKwargs(find_unused_parameters=True)
    return Accelerator(cpu=device.type == "cpu", mixed_precision="no", kwargs_handlers=[ddp_options])


class Trainer:
    """A training run, which resumes from the checkpoint in `run_directory` if there is one."""

    def __init__(self, task: TrainingTask, run_directory: Path, device: torch.device) -> None:
        self._task = task
        self._run_directory = run_directory
        self._accelerator = create_accelerator(device)
        process_count = self._accelerator.num_processes
        if task.micro_batch_count % process_count:
            raise InvalidInputError(
                f"batch={task.micro_batch_count} is not a multiple of the number of processes, {process_count}."
            )
        self.is_main_process: bool = self._accelerator.is_main_process
        self._micro_batch_indices = range(self._accelerator.process_index, task.micro_batch_count, process_count)
        self.device = self._accelerator.device if process_count > 1 else device
        task.module.to(self.device)
        self._optimisers = task.build_optimisers()
        self.step = 0
        self._loss_log: list[dict[str, float]] = []
        run_directory.mkdir(parents=True, exist_ok=True)
        if (run_directory / _CHECKPOINT_FILE).exists():
            self._load_checkpoint()
        first_step = self.step
        self._schedulers = [
            LambdaLR(optimiser, lambda elapsed_steps: task.compute_lr_factor(first_step + elapsed_steps))
            for optimiser in self._optimisers
        ]
        self._module = self._accelerator.prepare_model(task.module, device_placement=False)

    def train(self, progress: ProgressCallback) -> None:
        """Run the remaining steps, and leave the model in evaluation mode."""
        self._module.train()
        for micro_batches in self._iter_steps():
            losses = self._accumulate_gradients(micro_batches)
            nn.utils.clip_grad_norm_(self._module.parameters(), _MAX_GRADIENT_NORM, error_if_nonfinite=True)
            for optimiser, scheduler in zip(self._optimisers, self._schedulers, strict=True):
                optimiser.step()
                scheduler.step()
            self.step += 1
            self._loss_log.append({"step": self.step} | losses)
            is_checkpoint_due = self.step % CHECKPOINT_INTERVAL_STEPS == 0 or self.step == self._task.step_count
            if self.is_main_process and is_checkpoint_due:
                self._save_checkpoint()
            progress("Training", self.step / self._task.step_count)
        self._module.eval()

    def _iter_steps(self) -> Iterator[list[MicroBatch]]:
        """Yield this process's micro-batches of each remaining step, on its device."""
        remaining_steps = range(self.step, self._task.step_count)
        worker_count = self._count_loader_workers()
        loader: DataLoader[Any] = DataLoader(
            self._task,  # type: ignore[arg-type]
            batch_sampler=[[(step, index) for index in self._micro_batch_indices] for step in remaining_steps],
            collate_fn=list,
            num_workers=worker_count,
            # The task holds the model, which other start methods would have to pickle.
            multiprocessing_context="fork" if worker_count else None,
            pin_memory=self.device.type == "cuda",
        )
        for micro_batches in loader:
            yield send_to_device(micro_batches, self.device, non_blocking=True)

    def _count_loader_workers(self) -> int:
        # On a CPU the model itself uses every core, and forking is safe only on Linux.
        if self.device.type == "cpu" or sys.platform != "linux":
            return 0
        cores_per_gpu = (os.cpu_count() or 1) // max(torch.cuda.device_count(), 1)
        return max(cores_per_gpu - 1, 0)

    def _accumulate_gradients(self, micro_batches: list[MicroBatch]) -> dict[str, float]:
        """Compute the step's gradients over all processes, and return its loss terms."""
        accelerator = self._accelerator
        local_weight = torch.stack([micro_batch["weight"] for micro_batch in micro_batches]).sum()
        total_weight = accelerator.reduce(local_weight, "sum")
        self._module.zero_grad()
        weighted_losses = []
        for index, micro_batch in zip(self._micro_batch_indices, micro_batches, strict=True):
            # A seed for each micro-batch gives it the same noise after a resume, and on whichever process runs it.
            torch.manual_seed(self.step * self._task.micro_batch_count + index)
            is_last = micro_batch is micro_batches[-1]
            with nullcontext() if is_last else accelerator.no_sync(self._module):
                losses = self._module(micro_batch)
                terms = torch.stack(list(losses.values())) * micro_batch["weight"] / total_weight
                # Distributed training averages the processes' gradients, and we need their sum.
                (terms.sum() * accelerator.num_processes).backward()
            weighted_losses.append(terms.detach())
        total_losses = accelerator.reduce(torch.stack(weighted_losses).sum(0), "sum")
        return dict(zip(losses, total_losses.tolist(), strict=True))

    def _save_checkpoint(self) -> None:
        optimiser_states = [optimiser.state_dict() for optimiser in self._optimisers]
        checkpoint = [self.step, self._task.module.state_dict(), optimiser_states, json.dumps(self._loss_log)]
        with write_atomically(self._run_directory / _CHECKPOINT_FILE) as temporary_path:
            torch.save(checkpoint, temporary_path)
        (self._run_directory / _LOSS_LOG_FILE).write_text("".join(json.dumps(row) + "\n" for row in self._loss_log))
        (self._run_directory / _LOSS_PLOT_FILE).write_text(render_loss_plot(self._loss_log))

    def _load_checkpoint(self) -> None:
        checkpoint = torch.load(self._run_directory / _CHECKPOINT_FILE, self.device, weights_only=True)
        self.step, module_state, optimiser_states, loss_log_json = checkpoint
        if self.step > self._task.step_count:
            raise InvalidInputError(
                f"The run in {self._run_directory} has completed {self.step:,} steps, more than the requested "
                f"{self._task.step_count:,}. Remove that directory to start again."
            )
        self._loss_log = json.loads(loss_log_json)
        self._task.module.load_state_dict(module_state)
        for optimiser, state in zip(self._optimisers, optimiser_states, strict=True):
            # The saved learning rates are already scaled, and the schedulers must start from the base rates.
            optimiser.load_state_dict(state | {"param_groups": optimiser.state_dict()["param_groups"]})
