"""`msss run`: from a config to an output folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msss import __version__
from msss.cli import folder
from msss.cli.cluster import connected
from msss.cli.config import Config
from msss.cli.config_file import load_config
from msss.cli.study import Study, open_study, reported, zones_of
from msss.io.inputs import Inputs
from msss.io.remote.paths import fingerprint
from msss.io.remote.recent import reusing_files
from msss.mapping.mapper import warn_of
from msss.predict.write import Outcome
from msss.report.report import text_report
from msss.runtime.cache import Cache, PersistentCache, digest
from msss.runtime.progress import shown
from msss.runtime.seeds import as_seed

# These keys bear on no date's observations, or are in the cache key of each record that they do.
_NOT_SHARED = {
    "inputs",
    "title",
    "time",
    "series",
    "scheduler",
    "chunks",
    "grid",
    "holdout",
    "interval",
    "zones",
}


def run(
    config: str | os.PathLike, out: str | os.PathLike | None = None, overrides: Sequence[str] = ()
) -> dict[str, Any]:
    """Fit, score and map the models of a config, and write a report, as `msss run` does.

    Parameters
    ----------
    config : path
        A YAML file.
    out : path, optional
        The output folder. The default for ``study.yaml`` is ``msss-study``.
    overrides : sequence of str
        Each ``dotted.key=value``, to change a key of the config.

    Returns
    -------
    dict
        What ``summary.json`` holds.
    """
    outcome = run_config(load_config(config, overrides), out)
    warn_of(outcome.failures)
    return outcome.result


@shown()
@reusing_files()
def run_config(config: Config, out: str | os.PathLike | None = None) -> Outcome:
    """Run a config, as one scene or as a series if its inputs hold several times."""
    out = Path(out or f"msss-{config.path and config.path.stem}").expanduser()
    with connected(config.scheduler), folder.locked(out):
        inputs, times = open_study(config)
        names = folder.output_names(config, reported(config, inputs, times).is_series)
        zones = zones_of(config)
        protected = [*inputs.files, *filter(None, [config.path, zones.file if zones else None])]
        folder.check_folder(out, names, protected)
        cache, seed = Cache(), as_seed(config.seed)
        if inputs.is_series:
            cache, seed = _resume(config, inputs, out, protected)
        with folder.output_folder(out, names, protected) as staging:
            study = Study(config.model_copy(update={"seed": seed}), inputs, cache, times)
            summary = study.write(staging)
        failures = {row["scene"]: row["error"] for row in summary.get("failures", [])}
        if isinstance(cache, PersistentCache) and not failures and config.time is None:
            cache.remove_unused()
    return Outcome(summary, f"{text_report(summary)}\n\nOpen {out / folder.REPORT}", failures)


def _resume(
    config: Config, inputs: Inputs, out: Path, protected: list[str | Path]
) -> tuple[Cache, int]:
    """Return the cache of a series, and its seed: the last run's, if it had these settings."""
    plan = folder.finished_plan(out, protected)
    shared = config.model_dump(exclude=_NOT_SHARED | {"models", "figures"})
    region = inputs.region and inputs.region.geometry.wkb_hex  # a shapefile is several files
    settings = digest([__version__, shared, region, [*map(fingerprint, inputs.side_files)]])
    seed = plan["seed"] if plan.get("settings") == settings else as_seed(config.seed)
    plan = {"msss_version": __version__, "settings": settings, "seed": seed}
    return PersistentCache(out / folder.FINISHED, plan, lambda: folder.write_plan(out, plan)), seed
