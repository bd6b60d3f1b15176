"""Train the inventory count without each city in turn, and score it on that city's later crashes."""

from dataclasses import replace

import numpy as np
from cities import load_cities, parse_cities_directory, read_crash_records

from streetrisk.risk.metrics import compute_capture_rate
from streetrisk.training.prior import build_spot_observations, train_inventory

OBJECT_SUBSETS = {"signal, crossing, stop sign": ("signal", "crossing", "stop_sign"), "all five": None}
BOOTSTRAP_SAMPLES = 500


def format_capture_rate(rates, crashes, fraction):
    """Format the capture rate of the top `fraction` of spots, with its 90% bootstrap interval."""
    resamples = np.random.default_rng(0).integers(len(rates), size=(BOOTSTRAP_SAMPLES, len(rates)))
    capture_rates = [compute_capture_rate(rates[rows], crashes[rows], fraction) for rows in resamples]
    low, high = np.quantile(capture_rates, [0.05, 0.95])
    return f"{compute_capture_rate(rates, crashes, fraction):.2f} ({low:.2f}–{high:.2f})"


def main():
    directory = parse_cities_directory(__doc__)
    cities = load_cities(directory)
    spots_by_city = {name: build_spot_observations(city) for name, city in cities.items()}
    print("| Left out | Objects | Spots | Later crashes | Top 10% | Top 20% | Predicted ÷ observed |")
    for name in ("porto_alegre", "helsinki"):
        model = train_inventory([spots for other_name, spots in spots_by_city.items() if other_name != name])
        test_records = read_crash_records(directory / name / "crashes_later.csv")
        test_spots = build_spot_observations(replace(cities[name], records=test_records))
        crash_count = test_spots.crashes.sum()
        for label, objects in OBJECT_SUBSETS.items():
            rates = model.get_subset_model(objects or test_spots.covariates).predict_rate_per_year(
                test_spots.covariates
            )
            capture_rates = [format_capture_rate(rates, test_spots.crashes, fraction) for fraction in (0.1, 0.2)]
            level = rates.sum() * test_spots.years / crash_count
            print(name, label, f"{len(rates):,}", f"{crash_count:,.0f}", *capture_rates, f"{level:.2f}", sep=" | ")


if __name__ == "__main__":
    main()
