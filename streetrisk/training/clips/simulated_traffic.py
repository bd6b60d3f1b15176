"""A 2D rigid-body simulation of road users at a junction, vectorised over scenes.

Points and vectors on the road are complex numbers, in metres. Headings are in radians.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from streetrisk.arrays import BoolArray, FloatArray, IntArray
from streetrisk.inference.clips.detection.road_users import LABELS
from streetrisk.inference.clips.video.frames import FRAME_RATE_HZ

ComplexArray = NDArray[np.complex128]

STEP_COUNT = 44
ROAD_USER_COUNT = 6
_SUBSTEP_COUNT = 3
_SUBSTEP_S = 1 / FRAME_RATE_HZ / _SUBSTEP_COUNT
# The time at which all routes pass near the origin.
_MEETING_S = 2.6
_LANE_WIDTH_M = 3.3
_MAX_YAW_RATE = 5


class _RoadUserType(NamedTuple):
    label: str
    probability: float
    length_width_height_m: tuple[float, float, float]
    mass_t: float


_ROAD_USER_TYPES = (
    _RoadUserType("car", 0.76, (4.4, 1.8, 1.5), 1.4),
    _RoadUserType("other", 0.08, (6.5, 2.2, 2.6), 4.0),
    _RoadUserType("bus", 0.03, (11.0, 2.5, 3.1), 11.0),
    _RoadUserType("two_wheeler", 0.08, (2.0, 0.8, 1.4), 0.25),
    _RoadUserType("person", 0.05, (0.6, 0.6, 1.7), 0.08),
)


@dataclass(frozen=True)
class Traffic:
    """Simulated scenes. `positions` and `headings` are `[steps, scenes, users]`, the rest `[scenes, users, ...]`."""

    label_ids: IntArray
    dimensions_m: FloatArray
    """Length, width and height."""
    positions: ComplexArray
    headings: FloatArray
    impact_times_s: FloatArray
    """Infinite for a road user with no impact."""
    is_excluded: BoolArray
    """Whether a background road user passed through another, and must therefore not be rendered."""


class _Routes(NamedTuple):
    start_positions: ComplexArray
    start_headings: FloatArray
    speeds: FloatArray
    curvatures: FloatArray


class _Impacts(NamedTuple):
    velocity_changes: ComplexArray
    yaw_rate_changes: FloatArray
    is_excluded: BoolArray


def simulate_traffic(scene_count: int, rng: Generator) -> Traffic:
    """Simulate scenes in which road users 0 and 1 may collide. The others are background traffic."""
    shape = (scene_count, ROAD_USER_COUNT)
    labels, probabilities, type_dimensions_m, type_masses_t = zip(*_ROAD_USER_TYPES, strict=True)
    type_indices = rng.choice(len(labels), shape, p=np.array(probabilities))
    dimensions_m = np.array(type_dimensions_m)[type_indices] * rng.uniform(0.88, 1.12, (*shape, 3))
    masses_t = np.array(type_masses_t)[type_indices]
    positions, headings, speeds, curvatures = _sample_routes(dimensions_m, rng)

    # Decelerations are in m/s². A negative braking deceleration is an acceleration.
    braking = (rng.random(shape) < 0.35) * rng.uniform(-2, 7, shape)
    braking_start_s = rng.uniform(1, 4, shape)
    lateral_friction = rng.uniform(4, 8, shape)
    rolling_friction = rng.uniform(1, 7, shape)
    # Occasionally road user 0 hits a fixed obstacle, such as a post, which no detector reports.
    has_obstacle = (rng.random(shape) < 0.05) & (np.arange(ROAD_USER_COUNT) == 0)

    velocities = speeds * np.exp(1j * headings)
    yaw_rates = np.zeros(shape)
    impact_times_s = np.full(shape, np.inf)
    is_excluded = np.zeros(shape, bool)
    position_history = []
    heading_history = []
    for substep in range(STEP_COUNT * _SUBSTEP_COUNT):
        time_s = substep * _SUBSTEP_S
        if substep % _SUBSTEP_COUNT == 0:
            position_history.append(positions)
            heading_history.append(headings)

        impacts = _compute_impacts(positions, headings, velocities, dimensions_m, masses_t)
        is_excluded |= impacts.is_excluded
        hits_obstacle = has_obstacle & (abs(time_s - _MEETING_S) < _SUBSTEP_S / 2) & (abs(velocities) > 5)
        obstacle_factors = rng.uniform(0.4, 0.9, shape) + 1j * rng.normal(0, 0.25, shape)
        velocity_changes = impacts.velocity_changes + hits_obstacle * -velocities * obstacle_factors
        impact_times_s = np.where(abs(velocity_changes) > 0, np.minimum(impact_times_s, time_s), impact_times_s)
        velocities = velocities + velocity_changes
        yaw_rates = yaw_rates + impacts.yaw_rate_changes + hits_obstacle * rng.normal(0, 2, shape)
        yaw_rates = yaw_rates.clip(-_MAX_YAW_RATE, _MAX_YAW_RATE)

        # A road user follows its route until an impact, and then slides under friction.
        is_sliding = np.isfinite(impact_times_s)
        body_velocities = velocities * np.exp(-1j * headings)
        driven_speeds = (body_velocities.real - braking * (time_s > braking_start_s) * _SUBSTEP_S).clip(0)
        forward_speeds = np.where(is_sliding, _apply_friction(body_velocities.real, rolling_friction), driven_speeds)
        lateral_speeds = _apply_friction(body_velocities.imag, lateral_friction)
        yaw_rates = np.where(is_sliding, _apply_friction(yaw_rates, lateral_friction / 2), curvatures * forward_speeds)
        next_headings = headings + yaw_rates * _SUBSTEP_S
        velocities = (forward_speeds + 1j * lateral_speeds) * np.exp(1j * np.where(is_sliding, headings, next_headings))
        positions = positions + velocities * _SUBSTEP_S
        headings = next_headings

    return Traffic(
        label_ids=np.array([LABELS.index(label) for label in labels])[type_indices],
        dimensions_m=dimensions_m,
        positions=np.array(position_history),
        headings=np.array(heading_history),
        impact_times_s=impact_times_s,
        is_excluded=is_excluded,
    )


def _sample_routes(dimensions_m: FloatArray, rng: Generator) -> _Routes:
    """Sample a circular arc for each road user. In 60% of the scenes, road users 0 and 1 are on a collision course."""
    shape = dimensions_m.shape[:2]
    scene_count = shape[0]
    user_indices = np.arange(ROAD_USER_COUNT)
    # The direction of travel, in multiples of 90° from that of road user 0.
    directions = rng.choice(4, shape, p=[0.4, 0.17, 0.26, 0.17]) * (user_indices > 0)
    is_converging = (rng.random((scene_count, 1)) < 0.6) & (user_indices < 2)
    converging_directions = rng.choice(4, scene_count, p=[0.2, 0.33, 0.14, 0.33])
    directions[:, 1] = np.where(is_converging[:, 1], converging_directions, directions[:, 1])

    speeds = rng.gamma(3.5, 2.6, shape)
    is_moving = rng.random(shape) > np.where(is_converging, 0.08, 0.25)
    is_pedestrian = dimensions_m[..., 0] < 1
    speeds = np.where(is_pedestrian, speeds / 7, speeds) * is_moving
    is_curved = rng.random(shape) < 0.3
    # The offset avoids a division by zero on a straight route.
    curvatures = is_curved * rng.uniform(-1, 1, shape) * np.minimum(4 / (speeds**2 + 1), 0.12) + 1e-5

    heading_std = np.where(is_converging, 0.3, 0.04) + 3 * abs(curvatures)
    meeting_headings = directions * np.pi / 2 + rng.normal(0, heading_std)
    lane_offsets = rng.normal(0, 8, shape) - 1j * _LANE_WIDTH_M * (rng.integers(0, 3, shape) + 0.5)
    converging_offsets = rng.normal(0, 1.8, shape) + 1j * rng.normal(0, 0.8, shape)
    meeting_positions = np.where(is_converging, converging_offsets, lane_offsets) * np.exp(1j * meeting_headings)
    start_headings = meeting_headings - curvatures * speeds * _MEETING_S
    displacements = (np.exp(1j * meeting_headings) - np.exp(1j * start_headings)) / (1j * curvatures)
    return _Routes(meeting_positions - displacements, start_headings, speeds, curvatures)


def _compute_impacts(
    positions: ComplexArray,
    headings: FloatArray,
    velocities: ComplexArray,
    dimensions_m: FloatArray,
    masses_t: FloatArray,
) -> _Impacts:
    """Resolve the contacts of one substep. Each road user is modelled as three discs in a row."""
    lengths = dimensions_m[..., 0]
    widths = dimensions_m[..., 1]
    disc_offsets = ((lengths - widths) / 2 * np.exp(1j * headings))[..., None] * np.array([-1, 0, 1])
    disc_centres = positions[..., None] + disc_offsets
    is_nearby = abs(positions[:, :, None] - positions[:, None]) < (lengths[:, :, None] + lengths[:, None]) / 2
    # Each pair occurs in both orders, and the impulse is applied to its subject.
    scenes, subjects, partners = np.nonzero(is_nearby & ~np.eye(ROAD_USER_COUNT, dtype=bool))
    subject = (scenes, subjects)
    partner = (scenes, partners)

    disc_separations = (disc_centres[subject][:, :, None] - disc_centres[partner][:, None]).reshape(-1, 9)
    nearest_disc_pairs = abs(disc_separations).argmin(1)
    separations = disc_separations[np.arange(len(disc_separations)), nearest_disc_pairs]
    normals = separations / abs(separations)
    relative_velocities = velocities[partner] - velocities[subject]
    closing_speeds = (relative_velocities * normals.conj()).real
    is_contact = (abs(separations) < (widths[subject] + widths[partner]) / 2) & (closing_speeds > 0)

    # Only road users 0 and 1 collide. In any other contact, the road user with the higher index is excluded.
    higher_indices = np.maximum(subjects, partners)
    is_background_contact = is_contact & (higher_indices > 1)
    is_excluded = np.zeros(positions.shape, bool)
    is_excluded[scenes[is_background_contact], higher_indices[is_background_contact]] = True
    is_collision = is_contact & (higher_indices == 1)

    partner_mass_fractions = masses_t[partner] / (masses_t[subject] + masses_t[partner])
    directions = 0.75 * normals + 0.35 * relative_velocities / (abs(relative_velocities) + 1e-6)
    impulses = is_collision * partner_mass_fractions * closing_speeds * directions
    lever_arms = disc_offsets[scenes, subjects, nearest_disc_pairs // 3]
    velocity_changes = np.zeros_like(positions)
    yaw_rate_changes = np.zeros_like(headings)
    np.add.at(velocity_changes, subject, impulses)
    np.add.at(yaw_rate_changes, subject, (lever_arms.conj() * impulses).imag * 6 / lengths[subject] ** 2)
    return _Impacts(velocity_changes, yaw_rate_changes, is_excluded)


def _apply_friction(speeds: FloatArray, decelerations: FloatArray) -> FloatArray:
    """Reduce the magnitude of signed `speeds` over one substep, down to 0."""
    return np.asarray(np.sign(speeds) * (abs(speeds) - decelerations * _SUBSTEP_S).clip(0))
