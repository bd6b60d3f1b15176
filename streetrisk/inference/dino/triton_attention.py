"""Deformable attention as one Triton kernel, for inference on a GPU.

`EmbeddingBagSampler` writes 512 indices and weights to memory for each query. The kernel keeps them in registers.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import torch
import triton
import triton.language as tl
from torch import Tensor

from streetrisk.inference.dino.pyramid import LevelShapes

_QUERIES_PER_PROGRAM = 32


@triton.jit  # type: ignore[untyped-decorator]
def deformable_attention_kernel(  # type: ignore[no-untyped-def]
    values, offsets, logits, references, level_table, output, token_count, query_count,
    HEADS: tl.constexpr, CHANNELS: tl.constexpr, LEVELS: tl.constexpr, POINTS: tl.constexpr,
    REFERENCE_SIZE: tl.constexpr, BLOCK_QUERIES: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
):  # fmt: skip
    # The head index varies fastest, so that concurrent programs share cache lines.
    head = tl.program_id(0) % HEADS
    image = tl.program_id(1).to(tl.int64)
    query = tl.program_id(0) // HEADS * BLOCK_QUERIES + tl.arange(0, BLOCK_QUERIES)[:, None]
    channel = tl.arange(0, BLOCK_CHANNELS)[None, :]
    output_mask = (query < query_count) & (channel < CHANNELS)
    query_row = image * query_count + tl.minimum(query, query_count - 1)
    first_slot = (query_row * HEADS + head) * LEVELS * POINTS
    head_values = values + (image * token_count * HEADS + head) * CHANNELS + channel
    reference = references + query_row * REFERENCE_SIZE
    centre_x = tl.load(reference)
    centre_y = tl.load(reference + 1)

    max_logit = tl.full((BLOCK_QUERIES, 1), -float("inf"), tl.float32)
    for sample in tl.static_range(LEVELS * POINTS):
        max_logit = tl.maximum(max_logit, tl.load(logits + first_slot + sample).to(tl.float32))

    total_weight = tl.full((BLOCK_QUERIES, 1), 0.0, tl.float32)
    sums = tl.full((BLOCK_QUERIES, BLOCK_CHANNELS), 0.0, tl.float32)
    for level in range(LEVELS):
        height = tl.load(level_table + 3 * level)
        width = tl.load(level_table + 3 * level + 1)
        first_token = tl.load(level_table + 3 * level + 2)
        for point in range(POINTS):
            slot = first_slot + level * POINTS + point
            weight = tl.exp(tl.load(logits + slot).to(tl.float32) - max_logit)
            total_weight += weight
            offset_x = tl.load(offsets + 2 * slot).to(tl.float32)
            offset_y = tl.load(offsets + 2 * slot + 1).to(tl.float32)
            if REFERENCE_SIZE == 4:
                offset_x *= tl.load(reference + 2) * width / (2 * POINTS)
                offset_y *= tl.load(reference + 3) * height / (2 * POINTS)
            # Samples far outside the level are zero anyway, and clamping keeps the indices within int32.
            x = tl.minimum(tl.maximum(centre_x * width - 0.5 + offset_x, -2.0), width + 1.0)
            y = tl.minimum(tl.maximum(centre_y * height - 0.5 + offset_y, -2.0), height + 1.0)
            for corner in tl.static_range(4):
                column = tl.floor(x) + corner % 2
                row = tl.floor(y) + corner // 2
                is_inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
                token = first_token + row.to(tl.int32) * width + column.to(tl.int32)
                value = tl.load(head_values + token * (HEADS * CHANNELS), output_mask & is_inside, 0.0)
                sums += weight * (1 - tl.abs(x - column)) * (1 - tl.abs(y - row)) * value.to(tl.float32)
    tl.store(output + (query_row * HEADS + head) * CHANNELS + channel, sums / total_weight, output_mask)


def build_kernel_constants(
    head_count: int, channels: int, level_count: int, point_count: int, reference_size: int
) -> dict[str, int]:
    return {
        "HEADS": head_count,
        "CHANNELS": channels,
        "LEVELS": level_count,
        "POINTS": point_count,
        "REFERENCE_SIZE": reference_size,
        "BLOCK_QUERIES": _QUERIES_PER_PROGRAM,
        "BLOCK_CHANNELS": triton.next_power_of_2(channels),
    }


@dataclass(frozen=True)
class TritonSampler:
    """A `ValueSampler` that runs the kernel. It has no backward pass."""

    values: Tensor
    """`[B, tokens, heads, channels]`, of any float type. Positions and sums are computed in float32."""
    shapes: LevelShapes
    point_count: int

    def attend(self, offsets: Tensor, logits: Tensor, references: Tensor) -> Tensor:
        batch_size, token_count, head_count, channels = self.values.shape
        query_count = offsets.shape[1]
        output = self.values.new_empty(batch_size, query_count, head_count * channels)
        inputs = (self.values, offsets, logits, references.float().expand(batch_size, -1, -1))
        grid = (head_count * triton.cdiv(query_count, _QUERIES_PER_PROGRAM), batch_size)
        # Triton launches on the current GPU, regardless of which one holds the tensors.
        with torch.cuda.device_of(output):
            deformable_attention_kernel[grid](
                *(tensor.contiguous() for tensor in inputs),
                _build_level_table(tuple(self.shapes), output.device),
                output,
                token_count,
                query_count,
                **build_kernel_constants(
                    head_count, channels, len(self.shapes), self.point_count, references.shape[-1]
                ),
                enable_fp_fusion=True,
            )
        return output


@lru_cache(maxsize=32)
def _build_level_table(shapes: tuple[tuple[int, int], ...], device: torch.device) -> Tensor:
    """Return each level's height, width and first token index. It is cached, since a copy to the GPU blocks."""
    first_tokens = accumulate((height * width for height, width in shapes[:-1]), initial=0)
    rows = [(*shape, first_token) for shape, first_token in zip(shapes, first_tokens, strict=True)]
    return torch.tensor(rows, dtype=torch.int32, device=device)
