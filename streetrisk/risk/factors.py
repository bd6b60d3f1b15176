"""Factors: the topics that most distinguish a site's estimate from that of the area's average site."""

import numpy as np
import pandas as pd

from streetrisk.arrays import BoolArray, FloatArray, IntArray
from streetrisk.risk.covariates import get_covariate_group
from streetrisk.risk.empirical_bayes import SiteRates
from streetrisk.risk.factor_serialisation import SEPARATOR, format_factor

# For each topic, the phrase for a site above the area's average, and for a site below it.
_TOPIC_PHRASES = {
    "junction": ("an intersection of several streets", "away from any intersection"),
    "density": ("a dense street network around it", "few streets around it"),
    "class": ("on or near main roads", "away from main roads"),
    "lanes": ("many lanes", "few lanes"),
    "speed": ("a higher speed limit", "a lower speed limit"),
    "signal": ("traffic signals", "few or no signals"),
    "crossing": ("pedestrian crossings", "few or no marked crossings"),
    "stop_sign": ("a stop sign", "no stop sign"),
    "speed_bump": ("a speed bump", "no speed bump"),
    "transit_stop": ("bus or tram stops nearby", "no bus or tram stop nearby"),
    "shop": ("shops and restaurants nearby", "few shops nearby"),
    "school": ("a school nearby", "no school nearby"),
    "grade": ("a bridge or tunnel", "at street level"),
    "traffic": ("many other crashes, a sign of heavy traffic", "few other crashes, a sign of light traffic"),
    "neighbours": ("pedestrians are often hit on nearby streets", "pedestrians are seldom hit on nearby streets"),
    "imagery": ("it looks like places with more crashes", "it looks like places with fewer crashes"),
}
_HISTORY_PHRASES = ("more pedestrian crashes than such sites have", "fewer pedestrian crashes than such sites have")
_MAX_FACTORS = 4
_MIN_RATIO = 1.15
# A factor's code is its phrase index times this base, plus its ratio in tenths.
_CODE_BASE = 10_000


def describe_factors(rates: SiteRates, reference_mask: BoolArray) -> pd.Series:
    """Return each site's strongest factors as text. The average site is that of the sites in `reference_mask`."""
    log_ratios, is_below_average, phrases = _compute_topic_effects(rates, reference_mask)
    site_indices = np.arange(len(reference_mask))
    strongest_topics = np.argsort(-np.abs(log_ratios), axis=1)[:, :_MAX_FACTORS]
    text = pd.Series("", site_indices, dtype="str")
    for topic_indices in strongest_topics.T:
        phrase_indices = 2 * topic_indices + is_below_average[site_indices, topic_indices]
        text += _format_factors(phrases, phrase_indices, log_ratios[site_indices, topic_indices])
    return text.str.removeprefix(SEPARATOR)


def _compute_topic_effects(rates: SiteRates, reference_mask: BoolArray) -> tuple[FloatArray, BoolArray, list[str]]:
    """Return the log ratios and the below-average flags, both [sites, topics], and two phrases for each topic.

    The first topic is the site's crash history.
    """
    log_ratios = [np.log(rates.expected / rates.predicted)]
    is_below_average = [rates.expected < rates.predicted]
    phrases = list(_HISTORY_PHRASES)
    for topic, topic_phrases in _TOPIC_PHRASES.items():
        deviations = {
            name: rates.covariates[name] - rates.covariates[name][reference_mask].mean()
            for name in rates.coefficients
            if get_covariate_group(name) == topic
        }
        if not deviations:
            continue
        log_ratios.append(np.sum([rates.coefficients[name] * values for name, values in deviations.items()], axis=0))
        # A living street is not a main road, so it must not count towards "on or near main roads".
        compared_deviations = [values for name, values in deviations.items() if name != "class:living_street"]
        is_below_average.append(np.sum(compared_deviations, axis=0) < 0)
        phrases += topic_phrases
    return np.column_stack(log_ratios), np.column_stack(is_below_average), phrases


def _format_factors(
    phrases: list[str], phrase_indices: IntArray, log_ratios: FloatArray
) -> pd.api.extensions.ExtensionArray:
    """Return one factor for each site, after a separator, or an empty string if its ratio is close to 1."""
    ratio_tenths = np.clip(np.round(np.exp(log_ratios) * 10), 1, _CODE_BASE - 1).astype(np.int64)
    codes = np.where(np.abs(log_ratios) >= np.log(_MIN_RATIO), phrase_indices * _CODE_BASE + ratio_tenths, -1)
    # There are far fewer distinct factors than sites, so each is formatted once.
    code_indices, distinct_codes = pd.factorize(codes)
    texts = [
        SEPARATOR + format_factor(phrases[code // _CODE_BASE], code % _CODE_BASE / 10) if code >= 0 else ""
        for code in distinct_codes
    ]
    return pd.array(texts, dtype="str").take(code_indices)
