"""`msss run`: from a config to an output folder."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msss import __version__
from msss.cli import folder
from msss.cli.bands import band_output_names, write_bands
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
        bands, by_band, times = open_study(config)
        inputs = next(iter(by_band.values()))
        names = folder.output_names(config, reported(config, inputs, times).is_series)
        names, zones = band_output_names(config, bands) if bands else names, zones_of(config)
        protected: list[str | Path] = [file for one in by_band.values() for file in one.files]
        protected += filter(None, [config.path, zones.file if zones else None])
        folder.check_folder(out, names, protected)
        caches, seed = {band: Cache() for band in by_band}, as_seed(config.seed)
        if inputs.is_series:
            caches, seed = _resume(config, by_band, out, protected)
        seeded = config.model_copy(update={"seed": seed})
        with folder.output_folder(out, names, protected) as staging:
            if bands:
                summary = write_bands(seeded, bands, by_band, caches, times, staging)
            else:
                summary = Study(seeded, inputs, caches[""], times).write(staging)
        failures = {row["scene"]: row["error"] for row in summary.get("failures", [])}
        for cache in caches.values():
            if isinstance(cache, PersistentCache) and not failures and config.time is None:
                cache.remove_unused()
    texts = map(text_report, summary["bands"].values() if bands else [summary])
    return Outcome(summary, "\n\n".join([*texts, f"Open {out / folder.REPORT}"]), failures)


def _resume(
    config: Config, by_band: Mapping[str, Inputs], out: Path, protected: list[str | Path]
) -> tuple[dict[str, Cache], int]:
    """Return each band's cache, and the seed: the last run's, if it had these settings."""
    inputs = next(iter(by_band.values()))
    plan = folder.finished_plan(out, protected)
    shared = config.model_dump(exclude=_NOT_SHARED | {"models", "figures"})
    region = inputs.region and inputs.region.geometry.wkb_hex  # a shapefile is several files
    settings = digest([__version__, shared, region, [*map(fingerprint, inputs.side_files)]])
    seed = plan["seed"] if plan.get("settings") == settings else as_seed(config.seed)
    plan = {"msss_version": __version__, "settings": settings, "seed": seed}
    claim, stems = partial(folder.write_plan, out, plan), {**folder.file_stems(by_band), "": ""}
    return {
        band: PersistentCache(out / folder.FINISHED / stems[band], plan, claim) for band in by_band
    }, seed
