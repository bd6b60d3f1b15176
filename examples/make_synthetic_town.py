"""Write the demo's synthetic street and crash files beside this script.

The town lies in open sea, south of Helsinki, so that its estimates never answer for a real street. Its crash file is
rejected for any real area, because no crash lies on that area's streets.
"""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

ORIGIN_LON_LAT = np.array([24.90, 59.85])
METRES_PER_DEGREE = np.array([56_050, 111_410])
BLOCK_M = 130
GRID_SIZE = 16
MAIN_STREET_INDEXES = (3, 8, 12)
YEARS = range(2019, 2025)
CRASHES_PER_YEAR = {"pedestrian": 60, "other": 120}
SEVERITY_PROBABILITIES = {"fatal": 0.03, "serious": 0.2, "injury": 0.77}


def to_lon_lat(xy_m: np.ndarray) -> np.ndarray:
    return (ORIGIN_LON_LAT + xy_m / METRES_PER_DEGREE).round(6)


def make_intersections(random: np.random.Generator) -> np.ndarray:
    """Return the positions of a curved, jittered grid, `[GRID_SIZE, GRID_SIZE, 2]`, in metres."""
    grid_m = np.stack(np.mgrid[:GRID_SIZE, :GRID_SIZE], axis=-1) * BLOCK_M
    return grid_m + 60 * np.sin(grid_m[..., ::-1] / 450) + random.normal(0, 8, grid_m.shape)


def make_streets(intersections_m: np.ndarray) -> gpd.GeoDataFrame:
    streets = [
        {
            "name": f"Synthetic {kind} {index + 1}",
            "highway": "primary" if index in MAIN_STREET_INDEXES else "residential",
            "geometry": shapely.LineString(to_lon_lat(vertices_m)),
        }
        for kind, lines_m in (("Avenue", intersections_m), ("Street", intersections_m.swapaxes(0, 1)))
        for index, vertices_m in enumerate(lines_m)
    ]
    return gpd.GeoDataFrame(streets, crs=4326)


def make_crashes(intersections_m: np.ndarray, random: np.random.Generator) -> pd.DataFrame:
    """Draw crashes near intersections, with higher rates on main streets and towards the centre."""
    street_weights = np.where(np.isin(np.arange(GRID_SIZE), MAIN_STREET_INDEXES), 6, 1)
    positions_m = intersections_m.reshape(-1, 2)
    centre_distance_m = np.linalg.norm(positions_m - positions_m.mean(axis=0), axis=1)
    weights = np.outer(street_weights, street_weights).ravel() * np.exp(-centre_distance_m / 500)
    weights *= random.gamma(3, size=len(weights))
    tables = []
    for year in YEARS:
        for mode, mean_count in CRASHES_PER_YEAR.items():
            count = random.poisson(mean_count)
            crash_positions_m = random.choice(positions_m, count, p=weights / weights.sum())
            lon, lat = to_lon_lat(crash_positions_m + random.normal(0, 6, (count, 2))).T
            severity = random.choice(list(SEVERITY_PROBABILITIES), count, p=list(SEVERITY_PROBABILITIES.values()))
            columns = {"source": "SYNTHETIC", "year": year, "lon": lon, "lat": lat, "mode": mode, "severity": severity}
            tables.append(pd.DataFrame(columns))
    return pd.concat(tables)


def main() -> None:
    random = np.random.default_rng(0)
    intersections_m = make_intersections(random)
    output_directory = Path(__file__).parent
    (output_directory / "synthetic_streets.geojson").write_text(make_streets(intersections_m).to_json(drop_id=True))
    make_crashes(intersections_m, random).to_csv(output_directory / "synthetic_crashes.csv", index=False)


if __name__ == "__main__":
    main()
