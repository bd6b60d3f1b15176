"""Typed results of fits, backtests and planning calculations.

Field names are public JSON keys, and most are also keys of stored fit summaries. Listing areas imports this module, so
it must not load pandas or SciPy.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from streetrisk.geo.crashes.options import CrashSubset

Evidence = Literal["imagery", "streets", "crashes"]


class ModelSettings(BaseModel):
    """Hyperparameters of the site model, the same for every area.

    They were selected on held-out years within the fit periods of three cities.
    """

    model_config = ConfigDict(frozen=True)

    bandwidths_m: tuple[int, ...] = Field(
        default=(50, 100, 250, 600), description="Bandwidths of the kernels that sum the crashes near a site."
    )
    penalties: tuple[int, ...] = Field(
        default=(3, 10, 30, 100),
        description="Candidate ridge penalties on each standardised coefficient's distance from the built-in prior.",
    )
    thin_penalty: float = Field(
        default=30.0, description="The ridge penalty of an area with too few crashes to cross-validate `penalties`."
    )
    severity_penalty: float = Field(default=60.0, description="The ridge penalty of the severity regressions.")
    prior_penalty: float = Field(default=4.0, description="The ridge penalty on the weight of the prior's prediction.")
    shape_power: float = Field(
        default=0.55,
        description="A site's gamma shape is proportional to its prediction to this power: "
        "relative to the prediction, rates vary less at high-rate sites.",
    )
    length_weight: float = Field(
        default=1.5,
        description="The weight of street length, in pedestrian crashes, when a site's estimate is divided into cells.",
    )
    other_crash_weight: float = Field(
        default=0.4,
        description="The weight of a crash with no pedestrian when a site's estimate is divided into cells.",
    )


class FitSettings(ModelSettings):
    """The hyperparameters and options of one fit."""

    penalty: int | float | None = Field(
        default=None,
        exclude_if=lambda penalty: penalty is None,
        description="The ridge penalty that was used. Absent if the fit has no crash records.",
    )
    years: str | None = Field(default=None, description="The `years` option of the fit request.")
    holds: CrashSubset | None = Field(default=None, description="The `holds` option of the fit request.")


class ImageryUsage(BaseModel):
    """Whether a fit uses the area's panoramas."""

    used: bool
    note: str = Field(description="Why the panoramas are used or not.")


class ImageryValidation(ImageryUsage):
    """The cross-validation of panorama features against the area's crash records."""

    detector: str = Field(description="The version of the detector that analysed the panoramas.")
    panoramas: int = Field(description="The number of panoramas that were matched to a site.")
    sites: int = Field(description="The number of sites with a panorama within 50 m.")
    gain: float | None = Field(description="The gain in held-out log likelihood. Null if there is too little data.")


class HighInjuryNetwork(BaseModel):
    """The corridors with the most expected crashes per kilometre that together have half of the expected crashes."""

    length_share: float = Field(description="Its fraction of the area's street length.")
    crash_share: float = Field(description="Its fraction of the area's expected crashes.")
    headline: str = Field(examples=["9.1% of street length, 50% of expected crashes"])


class FitOverview(BaseModel):
    """The area-wide figures of a fit that users see."""

    model: str = Field(description="The version of the model and of its prior.")
    basis: list[Evidence] = Field(description="The kinds of evidence that the estimates use.")
    imagery: ImageryValidation | ImageryUsage | None = Field(
        default=None, description="Whether panoramas are used. Null if there are none."
    )
    calibrated: bool = Field(description="Whether the level is fitted to the area's complete crash records.")
    counted: str = Field(description="What the estimates count.", examples=["pedestrian crashes"])
    period: str | None = Field(description="The period of the crash records.", examples=["2012-2014"])
    years: float | None = Field(description="The length of `period`.")
    observed: int | None = Field(description="Pedestrian crashes within 50 m of a street.")
    off_street: int | None = Field(description="Pedestrian crashes further from every street, which are not counted.")
    other_crashes: int | None = Field(description="Crashes with no pedestrian within 50 m of a street.")
    expected_per_year: float
    interval: tuple[float, float] = Field(description="The 90% interval of `expected_per_year`.")
    street_km: float = Field(description="The length of the streets that have an estimate.")
    sites: int
    cells: int
    corridors: int
    high_injury_network: HighInjuryNetwork
    gaps: list[str] = Field(description="Limitations of the area's data.")
    crash_files: list[str] = Field(description="The names of the crash files that the fit uses.")
    settings: FitSettings


class FitStatistics(FitOverview):
    """A fit's overview, with what is needed to compute the interval of any sum of its sites."""

    level_variance: float = Field(description="The relative variance of the area's overall crash rate.")


class Score(BaseModel):
    value: float
    interval: tuple[float, float] = Field(description="The 90% bootstrap interval of `value`.")


class MethodScores(BaseModel):
    top5: Score = Field(description="The fraction of the test period's crashes in the top 5% of cells.")
    top10: Score = Field(description="The fraction of the test period's crashes in the top 10% of cells.")
    d2: Score = Field(description="The fraction of Poisson deviance explained.")


class BaselineScores(MethodScores):
    streetrisk_gain: MethodScores = Field(description="streetrisk's scores minus this method's, with paired intervals.")


class BacktestMethods(BaseModel):
    streetrisk: MethodScores
    spf_eb: BaselineScores = Field(
        description="The standard method: a safety performance function and empirical Bayes."
    )
    history: BaselineScores = Field(description="The crash counts of the fit period.")


class CaptureCurves(BaseModel):
    """For each method, the fraction of the test period's crashes in the top `share_of_cells` of cells."""

    share_of_cells: list[float]
    streetrisk: list[float]
    spf_eb: list[float]
    history: list[float]


class CalibrationBand(BaseModel):
    """Forecast and observed pedestrian crashes in a range of cells, ranked by forecast."""

    cells: str = Field(examples=["5–10%"])
    forecast: float
    observed: int


class BacktestResult(BaseModel):
    """The accuracy of a fit to one period on the crashes of a later period."""

    fit: str = Field(description="The fit period.", examples=["2012-2014"])
    test: str = Field(description="The test period.", examples=["2015-2016"])
    cells: int = Field(description="The number of cells that are ranked.")
    fit_crashes: int = Field(description="Pedestrian crashes in those cells in the fit period.")
    test_crashes: int = Field(description="Pedestrian crashes in those cells in the test period.")
    forecast_crashes: float = Field(description="streetrisk's forecast of `test_crashes`.")
    methods: BacktestMethods
    curves: CaptureCurves
    calibration: list[CalibrationBand] = Field(description="From the highest-ranked cells to the lowest.")


class SiteSavings(BaseModel):
    site: int
    name: str
    saved_per_year: float


class CountermeasureSavings(BaseModel):
    """The crashes that a countermeasure would prevent at the selected sites. Negative if `cmf` is above 1."""

    expected_per_year: float = Field(description="At the selected sites, without the countermeasure.")
    saved_per_year: float
    saved_interval: tuple[float, float] = Field(description="The 90% interval of `saved_per_year`.")
    fatal_or_serious_saved_per_year: float | None = Field(description="Null if the records do not give severities.")
    saved_in_life: float = Field(description="Crashes prevented in `life_years`.")
    total_cost: float
    cost_per_crash_saved: float | None = Field(description="Null if no crash is prevented.")
    sites: list[SiteSavings]
