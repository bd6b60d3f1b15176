"""A checkpoint in the format of STRIDE's authors with seeded synthetic weights, and its reference outputs."""

import argparse
import csv
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from streetrisk.inference.runtime import normalise_images

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "inference" / "reference"


def read_tensor_table():
    """Return each tensor's `name`, `shape`, `mean` and `std`, and in `same_as` the tensor that it is an alias of."""
    with (REFERENCE_DIRECTORY / "tensors.csv").open() as file:
        return [row | {"shape": [int(size) for size in row["shape"].split("x")]} for row in csv.DictReader(file)]


def generate_reference_tensors():
    rows = read_tensor_table()
    tensors = {}
    for row in rows:
        if not row["same_as"]:
            noise = np.random.RandomState(zlib.crc32(row["name"].encode())).standard_normal(row["shape"])
            tensors[row["name"]] = torch.from_numpy(float(row["mean"]) + float(row["std"]) * noise).float()
    return {row["name"]: tensors[row["same_as"] or row["name"]] for row in rows}


def save_checkpoint(path, tensors):
    arguments = argparse.Namespace(modelname="dino", lr=1e-4, return_interm_indices=[1, 2, 3])
    optimiser = {"state": {}, "param_groups": [{"lr": 1e-4, "params": [0]}]}
    torch.save({"model": tensors, "optimizer": optimiser, "lr_scheduler": {}, "epoch": 19, "args": arguments}, path)
    return path


def read_reference_case(name, device="cpu"):
    """Return the case's normalised image, its `lon_lat`, and the expected outputs by name."""
    with np.load(REFERENCE_DIRECTORY / f"{name}.npz") as archive:
        expected = {key: torch.from_numpy(archive[key]) for key in archive}
    with Image.open(REFERENCE_DIRECTORY / f"{name}.png") as file:
        image = normalise_images(pil_to_tensor(file.convert("RGB"))[None])
    lon_lat = torch.tensor([[expected["lon"].item(), expected["lat"].item()]], device=device)
    return image.to(device), lon_lat, expected


def compute_query_errors(actual, expected):
    """Return each query's maximum absolute error, for the first image of the batch `actual`."""
    return (actual[0].cpu() - expected).abs().amax(-1)
