"""Running a study's cases, and laying out our results beside the published ones."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import pandas as pd
from tqdm import tqdm


def cases(*levels: Iterable[Any]) -> Iterable[Any]:
    """Return every combination of the levels, with a progress bar on a terminal."""
    return tqdm(list(product(*levels)), unit="case", disable=None, leave=False)


def beside(results: pd.DataFrame, published: pd.DataFrame, formats: dict[str, str]) -> str:
    """Return, for each prior and n, our mean and sd over seeds and any published value."""
    groups = results.groupby(["prior", "n"], sort=False)[list(formats)]
    mean, sd = groups.mean(), groups.std()
    columns = {}
    for name, spec in formats.items():
        text = f"{{:{spec}}}".format
        columns[name, "ours"] = mean[name].map(text)
        if sd[name].notna().all():
            columns[name, "ours"] += " ± " + sd[name].map(text)
        if name in published:
            columns[name, "published"] = published[name].reindex(mean.index).map(text)
    return pd.DataFrame(columns).reindex(published.index.intersection(mean.index)).to_string()


def over_seeds(seeds: int) -> str:
    """Say what the numbers in a table are."""
    return "one seed" if seeds == 1 else f"mean ± sd over {seeds} seeds"
