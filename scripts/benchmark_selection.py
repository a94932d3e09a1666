"""Time the priors, the selectors and the published studies, warm, against their limits.

    python scripts/benchmark_selection.py [--only PART ...]

All data is synthetic but the US crime table of docs/benchmarks.md.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from measure import data_files, print_table, timed
from sklearn.exceptions import ConvergenceWarning

from msss import MSSS, GLMSelector, InputError, LinearSelector, priors
from msss.studies import curve, glm_pep
from msss.studies.reproduce import STUDIES, reproduce


class Row(NamedTuple):
    """A measurement and the most that it may be."""

    job: str
    value: float
    limit: float
    unit: str = " s"


def times_by_prior(fit: Callable[[str], Any], repeats: int) -> dict[str, float]:
    """Time each prior whose conditions hold. The first fit compiles."""
    times = {}
    for name in priors.names():
        try:
            times[name], _ = timed(partial(fit, name), repeats)
        except InputError as refusal:
            print(f"Skipped: {refusal}", file=sys.stderr)
    return times


def crime() -> Iterator[Row]:
    table = pd.read_csv(data_files("reference/uscrime.csv")[0])
    X, y = table.drop(columns="y"), table.y
    times = times_by_prior(lambda name: LinearSelector(name).fit(X, y), repeats=3)
    name = max(times, key=times.__getitem__)
    job = f"US crime, {2 ** X.shape[1]:,} models: slowest of {len(times)} priors (`{name}`)"
    yield Row(job, times[name], 2)


def tree() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    places = rng.uniform(0, 10, (100_000, 2))
    surface = curve.true_curve(places[:, 0]) * np.sin(places[:, 1]) + rng.normal(size=len(places))
    for label, data, max_iter in (
        ("1-D, to convergence", curve.noisy_sample(100_000, 0), None),
        ("2-D, 300 iterations", (places, surface), 300),
    ):
        model = MSSS(unselected="zero", split_prior=(1, 5), max_iter=max_iter, random_state=0)
        times = times_by_prior(partial(fit_under, model, data), repeats=3)
        name, unit = max(times, key=times.__getitem__), times["hyper-g"]
        job = f"Tree search, n = 100,000, {label}: slowest of {len(times)} priors (`{name}`)"
        yield Row(f"{job} over `hyper-g` ({unit:.2f} s)", times[name] / unit, 2, "×")


def fit_under(model: MSSS, data: tuple[np.ndarray, np.ndarray], prior: str) -> None:
    model.set_params(g_prior=prior).fit(*data)


def glm() -> Iterator[Row]:
    def sweeps(family: str, variant: tuple[str, str], n: int, count: int) -> float:
        X, y = glm_pep.simulate("binomial", "medium", 0.75, n, seed=0)
        if family == "poisson":
            y = np.random.default_rng(0).poisson(np.exp(0.3 * X[:, 0] + 0.2 * X[:, 1] - 0.3))
        model = GLMSelector(family, *variant, n_chains=1, n_draws=count, n_warmup=0, random_state=0)
        return timed(partial(model.fit, X, y), repeats=3)[0]

    for family, variants in glm_pep.VARIANTS.items():
        times = {variant: sweeps(family, variant, 100, 10_000) for variant in variants}
        worst = max(times, key=times.__getitem__)
        job = f"{family.capitalize()} GLM, 5 predictors"
        name = ", ".join(f"`{part}`" for part in worst)
        yield Row(f"{job}, n = 100, 10,000 sweeps: slowest variant ({name})", times[worst], 2)
        small, large = (sweeps(family, worst, n, 300) for n in (2000, 20_000))
        yield Row(f"{job}: a sweep at n = 20,000 over one at n = 2,000", large / small, 12, "×")


def studies() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for study in STUDIES:
            with contextlib.redirect_stdout(io.StringIO()):
                reproduce(study, Path(folder), quick=True, seeds=1)
                taken, _ = timed(partial(reproduce, study, Path(folder), seeds=1))
            yield Row(f"`msss reproduce {study} --seeds 1`", taken, 120)


PARTS = {"crime": crime, "tree": tree, "glm": glm, "studies": studies}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", "Poisson dr-pep raises")
    rows = (row for part in parser.parse_args().only for row in PARTS[part]())
    cells = ((job, f"{value:.3g}{unit}", f"{limit}{unit}") for job, value, limit, unit in rows)
    print_table(["Job", "Measured", "Limit"], cells)
