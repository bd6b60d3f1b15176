"""Training of the inventory model and the street prior from stored areas."""

from collections.abc import Sequence
from pathlib import Path

from streetrisk.progress import ProgressReporter
from streetrisk.risk.prior import TransferModel
from streetrisk.service.areas.inputs import load_inputs
from streetrisk.service.context import Context
from streetrisk.training import prior


def train_priors(
    context: Context, areas: Sequence[str], output_directory: Path, reporter: ProgressReporter
) -> dict[Path, TransferModel]:
    """Train both models on `areas`, write them as JSON to `output_directory`, and return them by path."""
    spot_observations = []
    site_observations = []
    for index, area in enumerate(sorted(set(areas))):
        reporter.report_progress("Reading areas", index / len(areas))
        inputs = load_inputs(context, area)
        city = prior.City(area, inputs.network, inputs.select_crash_records())
        spot_observations.append(prior.build_spot_observations(city))
        site_observations.append(prior.build_site_observations(city))
    reporter.report_progress("Fitting", 0)
    models = [prior.train_inventory(spot_observations), prior.train_street_prior(site_observations)]
    models_by_path = {output_directory / f"{model.name}.json": model for model in models}
    output_directory.mkdir(parents=True, exist_ok=True)
    for path, model in models_by_path.items():
        path.write_text(model.to_json(), encoding="utf-8")
    return models_by_path
