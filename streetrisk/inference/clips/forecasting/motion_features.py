"""The input of the motion forecaster: one feature vector for each road user at each step.

Lengths are divided by box size (the square root of box area), so the features say little about the camera and nothing
about the scene's appearance. `arcsinh` compresses large values. A lag counts steps into the past, and a window is an
inclusive range of lags. The shipped weights depend on the order and the scaling of the features.
"""

import numpy as np
from numpy.typing import NDArray

from streetrisk.arrays import BoolArray, Float32Array, IntArray
from streetrisk.inference.boxes import compute_areas, intersect_boxes
from streetrisk.inference.clips.detection.road_users import LABELS, PERSON_LABEL_ID
from streetrisk.inference.clips.tracking.state import StateArray, create_absent_states
from streetrisk.inference.clips.video.frames import FRAME_AREA_PX

MAX_OBJECTS = 19
HISTORY_STEPS = 14
"""The number of steps that the features read, including the current one."""
FEATURE_COUNT = 107

_Window = tuple[int, int]

_APPROACH_HORIZON_S = 2.0
# In box sizes per second.
_MAX_STATIONARY_SPEED = 0.1
_MIN_PARTNER_AFFINITY = 1e-3
# To a pole-mounted camera, a metre of road in depth looks about half as long as a metre across.
_IMAGE_TO_GROUND_SCALE = np.array([1, 1.8], np.float32)
_TWO_WHEELER_LABEL_ID = LABELS.index("two_wheeler")


def compute_motion_features(
    table: StateArray, frame_size: tuple[int, int], first_step: int = 0
) -> tuple[Float32Array, IntArray]:
    """Return features `[T, K, FEATURE_COUNT]` and column pairs `[T, K, 2]` for the steps of `table` from `first_step`.

    K is at most `MAX_OBJECTS`. A pair holds the `table` columns of a road user and of its contact partner, with −1 for
    none. `frame_size` is (width, height) in pixels.
    """
    states, columns = _select_histories(table, first_step)
    histories = _TrackHistories(states)
    contact_partners, approach_partners = _select_partners(histories, columns >= 0)
    has_contact_partner = contact_partners >= 0
    has_approach_partner = approach_partners >= 0
    change_features = _compute_change_features(histories)
    contact_features = _compute_contact_features(histories, _TrackHistories(_gather(states, contact_partners)))
    approach_features = _compute_approach_features(histories, _TrackHistories(_gather(states, approach_partners)))
    features = np.concatenate(
        [
            _compute_track_features(histories, frame_size),
            change_features,
            _gather(change_features, contact_partners) * has_contact_partner[..., None],
            contact_features * has_contact_partner[..., None],
            approach_features * has_approach_partner[..., None],
        ],
        -1,
    )
    partner_columns = np.where(has_contact_partner, _gather(columns, contact_partners), -1)
    column_pairs = np.stack([columns, partner_columns], -1)
    # A road user that is stationary throughout its history matters only as the partner of another.
    mean_speeds = _compute_norm(histories.velocities).mean(-1)
    is_moving = ((columns >= 0) & (mean_speeds > _MAX_STATIONARY_SPEED * histories.size))[..., None]
    features = np.nan_to_num(features * is_moving)
    return features.astype(np.float32), np.where(is_moving, column_pairs, -1)


def compute_box_gap(first: Float32Array, second: Float32Array) -> Float32Array:
    """Return the larger of the horizontal and vertical gaps between xyxy boxes. It is negative if they overlap."""
    intersection = intersect_boxes(first, second)
    horizontal_gap = intersection[..., 0] - intersection[..., 2]
    vertical_gap = intersection[..., 1] - intersection[..., 3]
    gap: Float32Array = np.maximum(horizontal_gap, vertical_gap)
    return gap


def _select_histories(table: StateArray, first_step: int) -> tuple[StateArray, IntArray]:
    """Select the `MAX_OBJECTS` road users with the most motion at each step.

    Return their states `[T, K, HISTORY_STEPS]`, newest first, and their columns `[T, K]`, with −1 for none.
    """
    step_count, track_count = table.shape
    padded_table = create_absent_states(step_count + HISTORY_STEPS - 1, max(track_count, 1))
    padded_table[HISTORY_STEPS - 1 :, :track_count] = table
    history_rows = np.arange(first_step, step_count)[:, None] + np.arange(HISTORY_STEPS)[::-1]
    current_rows = history_rows[:, 0]
    speeds = np.nan_to_num(_compute_norm(padded_table["velocity"]))
    motion_magnitude = speeds[history_rows].sum(1) + _compute_box_size(padded_table["box"][current_rows]) / 10
    # The flag is NaN for an absent track. A backfilled state was unavailable at its step, so it is excluded too.
    is_available = padded_table["is_backfilled"][current_rows] == 0
    sort_keys = np.where(is_available, -motion_magnitude, 1)
    columns = np.argsort(sort_keys, 1, kind="stable")[:, :MAX_OBJECTS]
    states = padded_table[history_rows[:, None], columns[..., None]]
    is_present = states["is_backfilled"][..., 0] == 0
    return states, np.where(is_present, columns, -1)


class _TrackHistories:
    """Arrays `[T, K, ...]` of track histories. Lags before a track's start repeat its oldest box and velocity."""

    def __init__(self, states: StateArray) -> None:
        self.states = states
        self.current = states[..., 0]
        self.velocity_count = (~np.isnan(states["velocity"][..., 0])).sum(-1)
        self.boxes = _forward_fill(states["box"])
        self.size = _compute_box_size(self.boxes[:, :, :5]).mean(-1)
        self.velocities = np.nan_to_num(_forward_fill(states["velocity"]))
        self.centre = (self.boxes[:, :, 0, :2] + self.boxes[:, :, 0, 2:]) / 2

    @property
    def is_person(self) -> BoolArray:
        return np.asarray(self.current["label_id"] == PERSON_LABEL_ID)

    @property
    def relative_age(self) -> Float32Array:
        """From 0 for a new track to 1 after six steps."""
        return np.asarray(np.minimum(self.velocity_count, 6) / 6)

    @property
    def mean_detection_score(self) -> Float32Array:
        return self.average_field("score", (0, 8), default=0.7)

    def average_velocity(self, window: _Window) -> Float32Array:
        """Return the mean velocity in pixels per second. Averaging reduces the effect of frame timing jitter."""
        velocities = self.velocities[:, :, window[0] : window[1] + 1]
        return np.asarray(velocities.mean(2))

    def average_field(self, name: str, window: _Window, default: float = 0) -> Float32Array:
        """Return the mean of a state field, with `default` for lags at which the track is absent."""
        values = self.states[name][:, :, window[0] : window[1] + 1]
        values = np.nan_to_num(values, nan=default)
        return np.asarray(values.mean(2))


def _compute_track_features(histories: _TrackHistories, frame_size: tuple[int, int]) -> Float32Array:
    """Describe the road user's size, class and distance from the frame's edge, and the reliability of its track."""
    box = histories.boxes[:, :, 0]
    top_left_margins = box[..., :2]
    bottom_right_margins = np.array(frame_size) - box[..., 2:]
    margins = np.minimum(top_left_margins, bottom_right_margins)
    edge_distance = margins.min(-1) / histories.size
    features = [
        np.log(histories.size / np.sqrt(FRAME_AREA_PX) * 10).clip(-1.5, 0.5),
        histories.is_person,
        histories.current["label_id"] == _TWO_WHEELER_LABEL_ID,
        histories.relative_age,
        edge_distance.clip(0, 0.3) / 0.3,
        histories.mean_detection_score,
        histories.current["detection_age_s"] > 0.35,
    ]
    return np.stack(features, -1)


def _compute_change_features(histories: _TrackHistories) -> Float32Array:
    """Describe changes of speed, heading and shape, over short and long windows."""
    features = []
    for recent_window, earlier_window in (((0, 1), (2, 4)), ((0, 2), (4, 7)), ((0, 3), (8, 13))):
        velocity = histories.average_velocity(recent_window) / histories.size[..., None]
        earlier_velocity = histories.average_velocity(earlier_window) / histories.size[..., None]
        speed = _compute_norm(velocity)
        earlier_speed = _compute_norm(earlier_velocity)
        lateral_change = np.abs(_compute_cross(velocity, earlier_velocity)) / (np.maximum(speed, earlier_speed) + 0.1)
        features += [
            np.arcsinh(earlier_speed),
            np.arcsinh(speed - earlier_speed),
            np.arcsinh(3 * lateral_change),
            _compute_norm(velocity - earlier_velocity) / (speed + earlier_speed + 0.5),
            lateral_change / (np.minimum(speed, earlier_speed) + 0.3),
        ]
    features.append(np.arcsinh(_compute_norm(histories.average_velocity((0, 1))) / histories.size))
    for window in ((0, 1), (2, 5), (6, 13)):
        features += [
            np.arcsinh(10 * (1 - histories.average_field("correlation", window, default=1))),
            np.arcsinh(10 * histories.average_field("flow_error", window)),
            np.arcsinh(10 * np.abs(histories.average_field("rotation", window))),
            np.arcsinh(10 * histories.average_field("shear", window)),
        ]
    sides = histories.boxes[..., 2:] - histories.boxes[..., :2]
    log_aspect_ratios = np.log(sides[..., 0] / sides[..., 1])
    features += [np.arcsinh(5 * np.abs(log_aspect_ratios[..., 0] - log_aspect_ratios[..., lag])) for lag in (4, 10)]
    features.append(np.arcsinh(10 * histories.average_field("residual_px", (0, 3)) / histories.size))
    return np.stack(features, -1)


def _select_partners(histories: _TrackHistories, is_present: BoolArray) -> tuple[IntArray, IntArray]:
    """Return two indices `[T, K]` along K for each road user, with −1 for none.

    The contact partner is the one that it most likely just hit, and the approach partner the one that it may hit next.
    """
    subject_size = histories.size[:, :, None]
    partner_size = histories.size[:, None]
    pair_size = np.sqrt(subject_size * partner_size)
    smaller_size = np.minimum(subject_size, partner_size)
    size_similarity = smaller_size / pair_size
    boxes = histories.boxes[:, :, [0, 4]]
    gap = (compute_box_gap(boxes[:, :, None], boxes[:, None]).clip(0) / pair_size[..., None]).min(-1)
    relative_velocity = _subtract_pairwise(histories.average_velocity((0, 2)))
    relative_speed = _compute_norm(relative_velocity)
    earlier_relative_speed = _compute_norm(_subtract_pairwise(histories.average_velocity((4, 9))))
    max_relative_speed = np.maximum(relative_speed, earlier_relative_speed) / pair_size
    time_s, miss_distance = _compute_closest_approach(_subtract_pairwise(histories.centre), relative_velocity)
    is_valid_pair = is_present[:, :, None] & is_present[:, None] & ~np.eye(is_present.shape[1], dtype=bool)

    def select_best(affinity: Float32Array) -> IntArray:
        affinity = np.where(is_valid_pair, affinity * size_similarity**2, 0)
        partners: IntArray = np.where(affinity.max(2) > _MIN_PARTNER_AFFINITY, affinity.argmax(2), -1)
        return partners

    contact_affinity = np.exp(-4 * gap) * (0.1 + np.arcsinh(max_relative_speed))
    proximity = np.exp(-miss_distance / pair_size - time_s)
    approach_affinity = proximity * np.arcsinh(relative_speed / pair_size) * (time_s > 0)
    return select_best(contact_affinity), select_best(approach_affinity)


def _compute_contact_features(subject: _TrackHistories, partner: _TrackHistories) -> Float32Array:
    """Describe how close the pair is, and whether its velocities changed as in an impact."""
    pair_size = np.sqrt(subject.size * partner.size)[..., None]
    gaps = compute_box_gap(subject.boxes, partner.boxes) / pair_size
    offset = (partner.centre - subject.centre) / pair_size
    partner_direction = _normalise_vectors(offset)
    # The bottom edge of a box indicates its depth in the scene.
    depth_differences = np.abs(subject.boxes[..., 3] - partner.boxes[..., 3]) / pair_size
    velocity = subject.average_velocity((0, 1)) / pair_size
    partner_velocity = partner.average_velocity((0, 1)) / pair_size
    relative_velocity = partner_velocity - velocity
    features = [
        np.ones_like(subject.size),
        np.abs(np.log(subject.size / partner.size)),
        np.arcsinh(_compute_norm(offset * _IMAGE_TO_GROUND_SCALE)),
        *(np.tanh(3 * gaps[..., lag]) for lag in (0, 3, 8)),
        np.tanh(depth_differences[..., 0]),
        np.tanh(depth_differences[..., :6].min(-1)),
        partner.is_person,
        partner.mean_detection_score,
        partner.relative_age,
        np.arcsinh(_compute_norm(relative_velocity)),
        np.arcsinh(-_compute_dot(relative_velocity, partner_direction)),
    ]
    for window in ((2, 4), (5, 9)):
        earlier_velocity = subject.average_velocity(window) / pair_size
        earlier_partner_velocity = partner.average_velocity(window) / pair_size
        impact_velocity = earlier_partner_velocity - earlier_velocity
        impact_speed = _compute_norm(impact_velocity)
        impact_direction = _normalise_vectors(impact_velocity)
        # A collision applies opposite impulses along the relative velocity, and cancels that velocity.
        impulse = _compute_dot(velocity - earlier_velocity, impact_direction)
        partner_impulse = -_compute_dot(partner_velocity - earlier_partner_velocity, impact_direction)
        features += [
            np.arcsinh(impact_speed),
            np.arcsinh(2 * impulse),
            np.arcsinh(2 * partner_impulse),
            np.arcsinh(4 * np.minimum(impulse, partner_impulse)),
            (impulse + partner_impulse) / (impact_speed + 0.5),
            np.arcsinh(-_compute_dot(impact_velocity, partner_direction)),
            *_compute_heading_features(earlier_velocity, earlier_partner_velocity),
        ]
    return np.stack(features, -1).clip(-3, 3)


def _compute_approach_features(subject: _TrackHistories, partner: _TrackHistories) -> Float32Array:
    """Describe the pair's closest approach at its current velocities."""
    pair_size = np.sqrt(subject.size * partner.size)[..., None]
    velocity = subject.average_velocity((0, 2)) / pair_size
    partner_velocity = partner.average_velocity((0, 2)) / pair_size
    relative_velocity = partner_velocity - velocity
    time_s, miss_distance = _compute_closest_approach((partner.centre - subject.centre) / pair_size, relative_velocity)
    features = [
        np.exp(-2 * time_s),
        np.exp(-miss_distance),
        np.exp(-2 * miss_distance - time_s),
        np.abs(np.log(subject.size / partner.size)),
        np.arcsinh(_compute_norm(relative_velocity)),
        np.arcsinh(np.minimum(_compute_norm(velocity), _compute_norm(partner_velocity))),
        *_compute_heading_features(velocity, partner_velocity),
        partner.is_person,
    ]
    return np.stack(features, -1)


def _compute_heading_features(velocity: Float32Array, partner_velocity: Float32Array) -> list[Float32Array]:
    """Return the cosine and absolute sine of the angle between the velocities. Both tend to 0 as either one does."""
    heading = _normalise_vectors(velocity * _IMAGE_TO_GROUND_SCALE, epsilon=0.3)
    partner_heading = _normalise_vectors(partner_velocity * _IMAGE_TO_GROUND_SCALE, epsilon=0.3)
    return [_compute_dot(heading, partner_heading), np.abs(_compute_cross(heading, partner_heading))]


def _compute_closest_approach(offset: Float32Array, velocity: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Return the time and the distance of two points' closest approach within `_APPROACH_HORIZON_S`."""
    offset = offset * _IMAGE_TO_GROUND_SCALE
    velocity = velocity * _IMAGE_TO_GROUND_SCALE
    time_s = (-_compute_dot(offset, velocity) / (_compute_dot(velocity, velocity) + 1e-6)).clip(0, _APPROACH_HORIZON_S)
    return time_s, _compute_norm(offset + velocity * time_s[..., None])


def _forward_fill(history: Float32Array) -> Float32Array:
    """Replace the NaN lags of `history` `[T, K, lags, D]` with the oldest valid value."""
    is_missing = np.isnan(history)
    valid_count = (~is_missing[..., 0]).sum(-1)
    oldest_lag = np.maximum(valid_count - 1, 0)
    oldest_values = np.take_along_axis(history, oldest_lag[..., None, None], 2)
    return np.where(is_missing, oldest_values, history)


def _gather[Scalar: np.generic](values: NDArray[Scalar], indices: IntArray) -> NDArray[Scalar]:
    """Index axis 1 of `values` `[T, K, ...]` with each step's `indices` `[T, K]`."""
    return values[np.arange(len(values))[:, None], indices]


def _subtract_pairwise(vectors: Float32Array) -> Float32Array:
    """Return `[T, K, K, 2]`, whose element `[t, i, j]` is `vectors[t, j] - vectors[t, i]`."""
    return np.asarray(vectors[:, None] - vectors[:, :, None])


def _compute_box_size(boxes: Float32Array) -> Float32Array:
    return np.sqrt(compute_areas(boxes))


def _compute_dot(first: Float32Array, second: Float32Array) -> Float32Array:
    return first[..., 0] * second[..., 0] + first[..., 1] * second[..., 1]


def _compute_cross(first: Float32Array, second: Float32Array) -> Float32Array:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _compute_norm(vectors: Float32Array) -> Float32Array:
    return np.sqrt(_compute_dot(vectors, vectors))


def _normalise_vectors(vectors: Float32Array, epsilon: float = 1e-3) -> Float32Array:
    return vectors / (_compute_norm(vectors)[..., None] + epsilon)
