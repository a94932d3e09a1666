"""How r and C set the false-positive rate and power of the `fontana-sanso` priors."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from msss import priors
from msss.priors.g_priors import PUBLISHED_LOG10_C, PUBLISHED_R, log_split_odds
from msss.report import studies as figures
from msss.studies.published import FLAT_R

N0, RATE = 10_000, 0.05
# A coefficient, in noise sds, that the calibrated test finds about 85% of the time at N0.
EFFECT = 0.03


def run(folder: Path, quick: bool, seeds: int) -> str:
    """Write the figures to `folder` and return the tables."""
    tests = 200 if quick else 2000
    flat, joint = priors.calibrate(N0, RATE), priors.calibrate(N0, RATE, r=PUBLISHED_R)
    solved = pd.DataFrame(
        {"ours": [flat.r, joint.log10_c], "published": [FLAT_R, PUBLISHED_LOG10_C]},
        ["r, with even prior odds", f"log10 C, with r = {PUBLISHED_R}"],
    )
    log_s = {effect: _simulated_log_s(effect, seeds, tests) for effect in (0.0, EFFECT)}
    pairs: dict[str, tuple[float, float | None]] = {
        "ours, even odds": (flat.r, None),
        "published, even odds": (FLAT_R, None),
        "ours, joint": joint,
        "published, joint": (PUBLISHED_R, PUBLISHED_LOG10_C),
    }
    rates = pd.DataFrame({name: _rates(*pair, log_s) for name, pair in pairs.items()}).T
    rates.to_csv(folder / "results.csv", index_label="calibration")

    r = np.linspace(0.15, 0.99, 85)
    by_n = {n: [priors.false_positive_rate(n, one) for one in r] for n in (10**3, N0, 10**5, 10**6)}
    figures.rate_against_r(folder / "false-positives.png", pd.DataFrame(by_n, r), (flat.r, RATE))
    r, log10_c = np.linspace(0.5, 0.99, 30), np.linspace(-37.2, -35.8, 30)
    surfaces = {
        title: np.array([[priors.power(N0, a, c, effect=effect) for a in r] for c in log10_c])
        for title, effect in (
            ("False-positive rate", 0),
            (f"Power for an effect of {EFFECT}σ", EFFECT),
        )
    }
    level = [priors.calibrate(N0, RATE, r=one).log10_c for one in r]
    published = PUBLISHED_R, PUBLISHED_LOG10_C
    figures.rate_and_power(folder / "rate-and-power.png", r, log10_c, surfaces, level, published)

    return "\n".join(
        [
            f"Calibration to a false-positive rate of {RATE} at n = {N0:,}",
            solved.to_string(float_format="{:.3f}".format),
            "",
            f"Exact rates, and those of {seeds * tests:,} synthetic tests (power for {EFFECT}σ)",
            rates.to_string(float_format="{:.4f}".format),
        ]
    )


def _simulated_log_s(effect: float, seeds: int, tests: int) -> np.ndarray:
    """Return log S for regressions of fresh noise, plus the effect, on one column."""
    x, fits = np.resize([-1.0, 1.0], N0), []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        for _ in range(tests):
            y = effect * x + rng.standard_normal(N0)
            fits.append(-math.log1p(-((x * y).mean() ** 2) / y.var()))
    return np.array(fits)


def _rates(r: float, log10_c: float | None, log_s: dict[float, np.ndarray]) -> dict:
    log_odds = 0 if log10_c is None else log_split_odds(N0, log10_c)
    prior, rates = priors.get("fontana-sanso", r=r), {}
    for name, effect in (("false positives", 0.0), ("power", EFFECT)):
        log_bayes_factors = prior.log_bayes_factor(n=N0, q=1, p=1, log_s=log_s[effect])
        rates[name, "exact"] = priors.power(N0, r, log10_c, effect=effect)
        rates[name, "simulated"] = float(np.mean(log_bayes_factors > log_odds))
    return rates
