"""The simulation of Fouskakis, Ntzoufras and Perrakis (2018): is the true GLM found as n grows?"""

import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from msss.report import studies as figures
from msss.runtime.parallel import map_threads
from msss.selection import GLMSelector
from msss.studies.tables import cases

SAMPLE_SIZES = (25, 100, 500, 1000, 10_000)
CORRELATIONS = (0.0, 0.75)
# Coefficients, the intercept first.
TRUTHS: dict[str, dict[str, tuple[float, ...]]] = {
    "binomial": {
        "null": (0.1, 0, 0, 0, 0, 0),
        "sparse": (0.1, 0.7, 0, 0, 0, 0),
        "medium": (0.1, 1.6, 0.8, -1.5, 0, 0),
        "full": (0.1, 1.75, 1.5, -1.1, -1.4, 0.5),
    },
    "poisson": {
        "null": (-0.3, 0, 0, 0),
        "sparse": (-0.3, 0.3, 0, 0),
        "medium": (-0.3, 0.3, 0.2, 0),
        "full": (-0.3, 0.3, 0.2, -0.15),
    },
}
_ALL = list(product(("cr-pep", "dr-pep"), ("fixed", "hyper", "hyper-n")))
# Poisson dr-pep with a random δ is improper.
VARIANTS = {"binomial": _ALL, "poisson": _ALL[:4]}


def run(folder: Path, quick: bool, seeds: int) -> str:
    """Write the figures to `folder` and return the tables."""
    sizes = SAMPLE_SIZES[:3] if quick else SAMPLE_SIZES
    rows = []
    with warnings.catch_warnings():
        # Chains are short, since their error averages out over replicates.
        warnings.filterwarnings("ignore", "The chains have not mixed|Poisson dr-pep raises")
        for case in cases(range(seeds), sizes, TRUTHS, TRUTHS["poisson"], CORRELATIONS):
            rows += _replicate(*case)
    results = pd.DataFrame(rows)
    results.to_csv(folder / "results.csv", index=False)

    means = results.pivot_table(
        "probability", ["family", "truth", "correlation", "variant"], "n", sort=False
    )
    lines = [
        f"The true model's posterior probability, mean of {seeds} synthetic replicates",
        "The source gives plots and no numbers. Its claim is that these tend to 1.",
    ]
    for family in TRUTHS:
        figures.consistency(folder / f"{family}.png", means.loc[family], family, seeds)
        lines += ["", family, means.loc[family].to_string(float_format="{:.2f}".format)]
    overall = results.pivot_table("probability", ["family", "variant"], "n", sort=False)
    lines += ["", "Over all truths", overall.to_string(float_format="{:.2f}".format)]
    return "\n".join(lines)


def simulate(
    family: str, truth: str, correlation: float, n: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return synthetic X and y. A larger sample extends a smaller one."""
    intercept, *slopes = TRUTHS[family][truth]
    lags = abs(np.subtract.outer(range(len(slopes)), range(len(slopes))))
    design = [seed, list(TRUTHS[family]).index(truth), round(100 * correlation)]
    columns, response = np.random.default_rng(design).spawn(2)
    X = columns.standard_normal((n, len(slopes))) @ np.linalg.cholesky(correlation**lags).T
    eta = intercept + X @ slopes
    y = response.poisson(np.exp(eta)) if family == "poisson" else response.binomial(1, expit(eta))
    return X, y


def _replicate(seed: int, n: int, family: str, truth: str, correlation: float) -> list[dict]:
    X, y = simulate(family, truth, correlation, n, seed)
    true_model = np.array(TRUTHS[family][truth][1:]) != 0
    case = {"family": family, "truth": truth, "correlation": correlation, "n": n, "seed": seed}

    def fit(variant: tuple[str, str]) -> dict:
        model = GLMSelector(family, *variant, "uniform", n_chains=1, random_state=seed)
        model.set_params(n_warmup=50, n_draws=200 if n > 1000 else 500).fit(X, y)
        probability = model.model_probabilities_ @ (model.models_ == true_model).all(axis=1)
        return case | {"variant": ", ".join(variant), "probability": probability}

    return map_threads(fit, VARIANTS[family])
