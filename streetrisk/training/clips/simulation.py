"""Synthetic tracks: simulated traffic, projected by a pole-mounted camera, with the errors of our tracker.

Real crashes are too few to learn the difference between a collision and one vehicle passing behind another.
"""

import numpy as np
from numpy.random import Generator

from streetrisk.arrays import FloatArray
from streetrisk.inference.boxes import compute_areas, intersect_boxes
from streetrisk.inference.clips.tracking.state import StateArray, create_absent_states
from streetrisk.inference.clips.video.frames import FRAME_RATE_HZ
from streetrisk.training.clips.simulated_traffic import ROAD_USER_COUNT, STEP_COUNT, Traffic, simulate_traffic
from streetrisk.training.clips.tracked_clips import TrackedClip

_FRAME_SIZE = (640, 360)
_KEY_FRAME_INTERVAL = 4
# An accident must be at least this far from both ends of its clip.
_ACCIDENT_MARGIN_S = 0.5
# A road user's eight corners, four at the base and four on the roof, as fractions of its dimensions.
_CORNERS_ALONG = np.array([1, 1, -1, -1, 0.4, 0.4, -0.7, -0.7]) / 2
_CORNERS_ACROSS = np.array([0.45, -0.45] * 4)
_CORNERS_UP = np.repeat([0.05, 1], 4)


def simulate_clips(scene_count: int, rng: Generator) -> list[TrackedClip]:
    """Simulate `scene_count` scenes, and drop those whose accident is too early, too late or not tracked."""
    traffic = simulate_traffic(scene_count, rng)
    boxes, depths_m = _project_traffic(traffic, rng)
    tables = _simulate_tracker(traffic, boxes, depths_m, rng)
    clips = []
    for scene, impact_times_s in enumerate(traffic.impact_times_s):
        table = tables[:, scene]
        accident_s = float(impact_times_s.min())
        if np.isinf(accident_s):
            clips.append(TrackedClip(table, _FRAME_SIZE, None, np.zeros(ROAD_USER_COUNT, bool)))
        elif _ACCIDENT_MARGIN_S < accident_s < STEP_COUNT / FRAME_RATE_HZ - _ACCIDENT_MARGIN_S:
            is_tracked = ~np.isnan(table["score"][int(accident_s * FRAME_RATE_HZ), impact_times_s == accident_s])
            if is_tracked.any():
                clips.append(TrackedClip(table, _FRAME_SIZE, accident_s, is_involved=impact_times_s < accident_s + 1))
    return clips


def _project_traffic(traffic: Traffic, rng: Generator) -> tuple[FloatArray, FloatArray]:
    """Return xyxy boxes `[steps, scenes, users, 4]` and depths `[steps, scenes, users]`, by one camera per scene."""
    shape = (len(traffic.impact_times_s), 1, 1)
    tilt = rng.uniform(0.1, 0.6, shape)
    camera_distance_m = rng.uniform(16, 60, shape)
    focal_length_px = camera_distance_m * np.exp(rng.uniform(np.log(6), np.log(36), shape))
    azimuth = rng.uniform(0, 2 * np.pi, shape)
    origin_x = rng.uniform(130, 510, shape)
    pixel_aspect_ratio = rng.uniform(0.75, 1.05, shape)
    origin_y = rng.uniform(70, 260, shape)

    length, width, height = (traffic.dimensions_m[..., [axis]] for axis in range(3))
    corner_offsets = length * _CORNERS_ALONG + 1j * width * _CORNERS_ACROSS
    corners = traffic.positions[..., None] + corner_offsets * np.exp(1j * traffic.headings[..., None])
    corners = corners * np.exp(1j * azimuth)
    corner_heights = height * _CORNERS_UP
    depths_m = (camera_distance_m + corners.imag * np.cos(tilt) - corner_heights * np.sin(tilt)).clip(1)
    x = origin_x + focal_length_px * corners.real / depths_m * pixel_aspect_ratio
    y = origin_y - focal_length_px * (corners.imag * np.sin(tilt) + corner_heights * np.cos(tilt)) / depths_m
    return np.stack([x.min(-1), y.min(-1), x.max(-1), y.max(-1)], -1), depths_m.mean(-1)


def _simulate_tracker(traffic: Traffic, true_boxes: FloatArray, depths_m: FloatArray, rng: Generator) -> StateArray:
    """Return states `[steps, scenes, users]` with tracking errors: occlusion, timing jitter, noise and loss."""
    shape = depths_m.shape
    track_shape = shape[1:]
    scene_shape = (shape[1], 1)
    steps = np.arange(STEP_COUNT)[:, None, None]
    boxes = true_boxes.clip(0, np.tile(_FRAME_SIZE, 2)) * ~traffic.is_excluded[..., None]
    sides = (boxes[..., 2:] - boxes[..., :2]).clip(0.1)
    sizes = np.sqrt(sides.prod(-1))
    true_velocities = _differentiate((true_boxes[..., :2] + true_boxes[..., 2:]) / 2)
    relative_speeds = np.linalg.norm(true_velocities, axis=-1) / sizes

    # Element [..., i, j] is the fraction of road user i that road user j occludes.
    intersections = compute_areas(intersect_boxes(boxes[..., None, :], boxes[:, :, None]))
    pairwise_occlusion = intersections / sizes[..., None] ** 2 * (depths_m[:, :, None] < depths_m[..., None])
    occlusion = pairwise_occlusion.max(-1)
    occluder_velocities = np.take_along_axis(true_velocities, pairwise_occlusion.argmax(-1)[..., None], 2)
    follows_occluder = occlusion > rng.uniform(0.3, 0.8, track_shape) + rng.normal(0, 0.1, shape)

    timing_jitter_steps = rng.normal(0, 1, (*shape[:2], 1)) * rng.uniform(0, 0.2, scene_shape)
    noise_level = np.exp(rng.normal(0, 0.6, scene_shape))
    is_stalled = rng.random(shape) < 0.015 * noise_level
    velocity_factors = (1 + _differentiate(timing_jitter_steps) / FRAME_RATE_HZ) * ~is_stalled
    velocities = np.where(follows_occluder[..., None], occluder_velocities, true_velocities)
    velocity_noise_scale = noise_level * sizes * (0.01 + 0.025 * relative_speeds + 0.1 * occlusion * relative_speeds)
    velocity_noise = rng.standard_t(2.5, (*shape, 2)) * velocity_noise_scale[..., None]

    # How much a patch's appearance changes, from speed, occlusion, rotation and deformation after an impact.
    time_since_impact_s = steps / FRAME_RATE_HZ - traffic.impact_times_s
    deformation = (time_since_impact_s > 0) * np.exp(-abs(time_since_impact_s) / 0.5) * rng.exponential(1, track_shape)
    occluder_motion = (
        np.minimum(occlusion, 0.3) * np.linalg.norm(true_velocities - occluder_velocities, axis=-1) / sizes
    )
    yaw_rates = abs(_differentiate(traffic.headings))
    tracking_noise = noise_level * (0.05 + 0.25 * np.minimum(relative_speeds, 6) + occluder_motion)
    appearance_change = tracking_noise + 0.8 * yaw_rates + deformation

    def sample_error(scale: float) -> FloatArray:
        return np.asarray(scale * appearance_change * np.exp(rng.normal(0, 0.6, shape)))

    # A box's error is constant from one key frame to the next.
    box_noise = rng.normal(0, 1, (STEP_COUNT // _KEY_FRAME_INTERVAL, *track_shape, 4)).clip(-2.5, 2.5)
    box_noise_scale = (0.025 + 0.06 * occlusion + 0.01 * appearance_change).clip(0, 0.15)
    box_errors = np.repeat(box_noise, _KEY_FRAME_INTERVAL, 0) * np.tile(sides, 2) * box_noise_scale[..., None]

    table = create_absent_states(*shape)
    table["box"] = boxes + box_errors
    table["velocity"] = velocities * velocity_factors[..., None] + velocity_noise
    table["correlation"] = 1 - 0.7 * np.tanh(sample_error(0.13))
    table["rotation"] = sample_error(0.3) * rng.normal(0, 1, shape)
    table["expansion"] = 0
    table["shear"] = sample_error(0.36)
    table["flow_error"] = sample_error(0.33)
    table["residual_px"] = sizes * (0.04 + sample_error(0.06))
    table["score"] = (1 - rng.exponential(0.02 + 1.5 / sizes + 0.15 * occlusion)).clip(0.3)
    table["detection_age_s"] = 0.5 * (occlusion > rng.uniform(0.6, 1, track_shape))
    table["label_id"] = traffic.label_ids
    table["is_backfilled"] = 0

    start_steps = rng.integers(0, STEP_COUNT, track_shape) * (rng.random(track_shape) < 0.15)
    loss_probabilities = 0.002 + 0.15 * (occlusion > 0.8) + 0.03 * deformation
    is_lost = np.logical_or.accumulate(rng.random(shape) < loss_probabilities)
    is_too_small = (sizes < 10) | (sides.min(-1) < 4)
    table[is_too_small | (steps < start_steps) | is_lost] = create_absent_states()
    return table


def _differentiate(values: FloatArray) -> FloatArray:
    """Return the backward difference per second along axis 0. The first step repeats the second."""
    rates = np.diff(values, axis=0) * FRAME_RATE_HZ
    return np.concatenate([rates[:1], rates])
