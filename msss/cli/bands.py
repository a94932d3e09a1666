"""A run of several bands: a folder of reports for each, and one grid and fit for each model."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from msss.cli import folder
from msss.cli.album import Album
from msss.cli.config import Config
from msss.cli.study import Study, model_settings, output_options
from msss.io.inputs import Inputs
from msss.mapping import model_file
from msss.mapping.bands.fitted import FittedBands
from msss.mapping.bands.informing import OtherBands
from msss.mapping.bands.results import JointFile
from msss.mapping.bands.split import BandNames, naming
from msss.mapping.options import Settings
from msss.mapping.times import all_times
from msss.predict import metadata
from msss.predict.field import FittedField
from msss.report.report import write_report
from msss.runtime.cache import Cache


def band_folders(bands: BandNames) -> dict[str, str]:
    """Return the name of each band's folder."""
    return {name: f"band-{stem}" for name, stem in folder.file_stems(bands.names).items()}


def band_output_names(config: Config, bands: BandNames) -> list[str]:
    """Return every file and folder that a run of some bands writes."""
    files = [file for named in folder.model_files(config).values() for file in named.values()]
    return [*files, *band_folders(bands).values(), folder.REPORT, folder.SUMMARY]


class _BandStudy(Study):
    """One `band`, which adds to each model's joint `fits` and `grids`."""

    band: str
    others: OtherBands
    fits: Mapping[str, FittedBands]
    grids: Mapping[str, JointFile]

    def _map(self, name: str, fitted: FittedField, staging: Path, album: Album) -> FittedField:
        informed = self.fits[name].add(self.band, fitted, self.others)
        with self.grids[name].taking(self.band):
            return super()._map(name, informed, staging, album)

    def _save(self, settings: Settings, fitted: FittedField, path: Path) -> None:
        """Do nothing: the bands are saved together."""


def write_bands(
    config: Config,
    bands: BandNames,
    inputs: Mapping[str, Inputs],
    caches: Mapping[str, Cache],
    wanted: Sequence[str] | None,
    staging: Path,
) -> dict[str, Any]:
    """Write the whole run into a folder, and return its summary."""
    files, folders, by_band = folder.model_files(config), band_folders(bands), {}
    fits, others = {name: FittedBands(bands) for name in config.models}, OtherBands(inputs)
    descriptions = {band: one.description for band, one in inputs.items()}
    wanted = wanted or all_times(one.timeline for one in inputs.values())
    first_study: Study | None = None
    with ExitStack() as stack:
        paths = {name: staging / files[name]["grid"] for name in files}
        grids = {
            name: JointFile(stack, bands, descriptions, replace(output_options(config), out=path))
            for name, path in paths.items()
        }
        for band, one in inputs.items():
            with naming(band):
                study = _BandStudy(config, one, caches[band], wanted)
                study.band, study.others, study.fits, study.grids = band, others, fits, grids
                first_study = first_study or study
                study.plane, shared = first_study.plane, study.target.beside(first_study.target)
                study.target = shared.at(study.inputs.timeline, study.inputs, wanted)
                (staging / folders[band]).mkdir()
                by_band[band] = study.write(staging / folders[band])
    for name, fitted in fits.items():
        model_file.save(model_settings(config, name), fitted, staging / files[name]["model"])
    first = next(iter(by_band.values()))
    field = descriptions[bands.names[0]] | {"long_name": ", ".join(bands.names)}
    keys = ("msss_version", "synthetic", "seed", "interval", "config")
    summary = {key: first[key] for key in keys} | {"units": None, "models": files}
    summary |= {"title": metadata.heading(field, config.title), "folders": folders}
    summary["bands"] = by_band
    summary["failures"] = [
        row | {"scene": f"{band}, {row['scene']}"}
        for band, one in by_band.items()
        for row in one.get("failures", [])
    ]
    write_report(staging / folder.REPORT, "bands.html", summary, None)
    folder.write_summary(staging, summary)
    return summary
