"""The steps of a run, for one scene or a series: survey, fit, score, refit, map and report."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from msss import __version__
from msss.cli import figures, folder
from msss.cli.album import Album
from msss.cli.config import Config, anchored
from msss.data.counts import FILTERS
from msss.data.times import spoken
from msss.errors import InputError
from msss.fit.sources.calibration import sources_in_words
from msss.geo.extent import Extent
from msss.geo.zones import Zones, get_zones
from msss.io.by_date import DateWork
from msss.io.dates import Date
from msss.io.inputs import Inputs
from msss.io.options import ReadOptions
from msss.io.remote.paths import expand_paths
from msss.io.tables.files import write_frame
from msss.mapping import model_file
from msss.mapping.bands.split import BandNames, open_bands
from msss.mapping.options import Settings, fit_inputs, open_data
from msss.mapping.times import borrows, dates_to_fit, require_borrowing, times_to_map, to_read
from msss.model.estimator import MSSS
from msss.predict import metadata
from msss.predict.domain import Domain
from msss.predict.field import FittedField
from msss.predict.observed_mask import observed_masks
from msss.predict.options import OutputOptions
from msss.predict.summary import decisions, decisions_in_words
from msss.predict.target import Target
from msss.predict.write import open_result
from msss.predict.zonal import require_overlap, zonal
from msss.report.report import write_report
from msss.report.series import breaks
from msss.runtime import progress
from msss.runtime.cache import Cache
from msss.studies import scene_truth
from msss.studies.scene import SyntheticScene
from msss.validation.cross_validation import CrossValidation, HoldoutSpec
from msss.validation.holdout import Rule, Split

_FIELD = ("variable", "long_name", "units", "quality")


def open_study(config: Config) -> tuple[BandNames | None, dict[str, Inputs], list[str] | None]:
    """Check the models' arguments. Return any bands, the inputs of each, and the times wanted."""
    for name in config.models:
        with _naming(name):
            MSSS(**config.model_arguments(name)).check_arguments()
    paths = expand_paths(config.inputs, config.folder)
    settings = max((model_settings(config, name) for name in config.models), key=borrows)
    for name in config.models:
        require_borrowing(config.holdout.kind, model_settings(config, name))
    asked, options = ReadOptions(**config.read_options()), output_options(config)
    opener = partial(open_data, settings=settings, versioned=True)
    bands, inputs = open_bands(paths, to_read(asked, settings), opener)
    return bands, inputs, times_to_map(next(iter(inputs.values())), asked, settings, options)


def reported(config: Config, inputs: Inputs, times: Sequence[str] | None) -> Inputs:
    """Return the dates that a run scores and reports: those that `time` names, or else all."""
    if config.series.every or not (only := dates_to_fit(inputs, times)):
        return inputs
    return replace(inputs, dates=[date for date in inputs.dates if date.time in only])


def zones_of(config: Config) -> Zones | None:
    """Return the zones that a config asks for."""
    return get_zones(anchored("zones", config.zones, config.folder)) if config.zones else None


class Study:
    """The models of a config, which has its seed, on its inputs. Work in the cache is reused."""

    def __init__(
        self, config: Config, inputs: Inputs, cache: Cache, wanted: Sequence[str] | None = None
    ) -> None:
        assert config.seed is not None
        self.all_dates, self.wanted, inputs = inputs, wanted, reported(config, inputs, wanted)
        self.config, self.inputs, self.cache = config, inputs, cache
        times, self.work = inputs.timeline.labels, DateWork(inputs, cache)
        self.shown, self.failures = dict(zip(times, spoken(times), strict=True)), self.work.failures
        # Empty dates are not cached, so that a run which finds no data leaves its folder alone.
        self.scenes = self.work.each(
            "survey",
            "Reading",
            lambda date: partial(_survey, date),
            keeps=lambda scene: scene["extent"],
        )
        extents = {
            time: Extent.from_record(extent)
            for time, scene in self.scenes.items()
            if (extent := scene.pop("extent"))
        }
        if not extents:
            self._refuse_emptiness()
        self.domain = Domain.of(self.all_dates)
        self.spacing_km = min(extent.spacing_km for extent in extents.values())
        try:
            self.plane = Target.covering(extents, inputs.region, config.grid.spacing_km)
        except InputError as error:
            raise InputError(str(error).replace("spacing_km", "grid.spacing_km", 1)) from None
        target = self._native() if config.grid.native else self.plane
        self.target = target.at(inputs.timeline, inputs, wanted)
        # A covariate that the grid lacks is refused now, and not after the fit.
        target.cells(self.domain, target.at(inputs.timeline, inputs, [*extents]).times[0])
        self.reused = set(times)
        self.options = output_options(config)
        spec = HoldoutSpec(**config.holdout.model_dump(exclude={"refit"}))
        work = replace(self.work, inputs=self.all_dates)
        self.validation = CrossValidation(
            spec, config.seed, work, self.domain, self.target, self.options, times
        )
        self.refits = config.holdout.refits and bool(self.validation.folds)
        self.masks = self.validation.masks or observed_masks(work)
        self.zones, self.zone_means = zones_of(config), dict[str, pd.DataFrame]()
        if self.zones:
            require_overlap(self.zones, self.target)
        self.overall: dict[str, Any] = {"models": {}}

    @property
    def split(self) -> Rule:
        """What the last fold holds out of the first date."""
        folds = self.validation.folds
        return next(iter(folds[-1].values())) if folds else Split("none", 1, None, 0)

    def write(
        self, staging: Path, truth: SyntheticScene | None = None, **sections: object
    ) -> dict[str, Any]:
        """Write the whole run into a folder, and return its summary.

        For the demo, `truth` is what its data were made from, and `sections` join the summary.
        """
        config, inputs = self.config, self.inputs
        decided: dict[str, Any] = {}
        traces, also = dict[str, Any](), scene_truth.LAYERS if truth else ()
        album = Album(self.target, self.plane, self.target.timeline.labels, inputs.is_series, also)
        for name in config.models:
            with _naming(name), progress.under(name):
                settings = model_settings(config, name)
                fitted = self._fit(name, settings)
                fitted.observed_masks = self.masks
                fitted = self._map(name, fitted, staging, album)
                if self.zones:
                    target = self.target.on_common_ground().at(inputs.timeline, None, self.wanted)
                    self.zone_means[name] = zonal(fitted, self.zones, target, self.options).result
            self._save(settings, fitted, staging / folder.model_files(config)[name]["model"])
            if not inputs.is_series:
                traces[name] = [] if self.all_dates.is_series else fitted.fit.models[0].trace_
            decided[name] = decisions(fitted) | {"text": decisions_in_words(fitted)}
            table = fitted.sources
            rows = json.loads(table.reset_index().to_json(orient="records"))
            lines = sources_in_words(table)
            decided[name]["sources"] = {"rows": rows, "lines": lines, **table.attrs}
            notes = fitted.fit.settings.design.notes
            del fitted  # frees the posterior before the next fit

        field = metadata.at_times(inputs.description, [] if inputs.is_series else [*self.shown])
        summary: dict[str, Any] = {
            "msss_version": __version__,
            "title": metadata.heading(field, config.title),
            **{key: field[key] for key in _FIELD},
            "synthetic": bool(field["synthetic"]),
            "seed": config.seed,
            "interval": config.interval,
            "grid": self._describe_grid(),
            "notes": notes,
            "decided": decided,
            **sections,
        }
        zones = None
        if self.zones:
            zones = pd.concat(self.zone_means, names=["model"]).reset_index("model")
            write_frame(staging / folder.ZONES, zones, summary["synthetic"])
            summary["zones"] = {"name": self.zones.name, "file": folder.ZONES}
        progress.step("Drawing")
        if inputs.is_series:
            summary |= self._describe_series() | {"config": config.resolved()}
            figures.write_scores(staging / "scores.csv", summary)
            observed = album.observations(DateWork(inputs, self.cache))
            drawn = figures.series_figures(summary, album, inputs.timeline, observed)
        else:
            (scene,) = self.scenes.values()
            summary |= scene | {"config": config.resolved()}
            for name, files in folder.model_files(config).items():
                summary["models"][name]["files"] = files
            date, comparison = inputs.dates[0], None
            if truth:
                maps = {name: by_time[date.time] for name, by_time in album.pictures.items()}
                comparison = scene_truth.compare(truth, album.view, maps, date.read())
                summary |= {"true_effects": scene_truth.EFFECTS, "truth": comparison.scores}
            held_out = self.split.block_edges(date.read())
            drawn = figures.scene_figures(summary, album, date, held_out, traces, comparison)
        drawn = chain(drawn, figures.zone_figures(summary, zones, self.target.timeline))
        figures.write_figures(staging, drawn, config.figures.format)
        page = "series.html" if inputs.is_series else "demo.html" if truth else "scene.html"
        write_report(staging / folder.REPORT, page, summary, zones)
        folder.write_summary(staging, summary)
        return summary

    def _fit(self, name: str, settings: Settings) -> FittedField:
        """Score a model on each fold, and perhaps fit it again to everything."""
        validation, fit = self.validation, partial(fit_inputs, settings)
        # Only the fit that is mapped has its tree reported, and so searched for.
        only = [*self.shown] if self.refits else None
        groups, fitted = validation.score(partial(fit, reports_tree=not self.refits, only=only))
        if self.refits or fitted is None:
            del fitted
            with progress.under("refit") if self.refits else nullcontext():
                fitted = fit(self.all_dates, self.domain, self.cache, reports_tree=True)
        self.failures |= fitted.fit.failures | self.failures
        self.reused &= fitted.fit.reused
        counts, refit = {}, {"refit": self.refits}
        for time, scene in self.scenes.items():
            if time not in self.failures:
                record, counts[time] = fitted.fit.summaries[time]["model"], scene["observations"]
                timing = {"seconds": validation.seconds.get(time, record["seconds"])}
                scene["holdout"] = validation.describe(groups, {time: counts[time]}) | refit
                scores = validation.record(groups, [time])
                scene.setdefault("models", {})[name] = record | timing | scores
        self.overall["holdout"] = validation.describe(groups, counts) | refit
        self.overall["models"][name] = validation.record(groups, counts)
        return fitted

    def _map(self, name: str, fitted: FittedField, staging: Path, album: Album) -> FittedField:
        """Write a model's grid and picture it. Return the field that it shows."""
        config, target = self.config, self.target.at(fitted.fit.times, fitted.inputs, self.wanted)
        if fitted.fit.borrows:  # a date is known wherever any was seen
            target = target.on_common_ground()
        names = [*["filled"] * config.grid.native, *metadata.MEANINGS]
        names += ["depth", "distance_to_data", "outlier"]
        names += ["time_to_data"] * (len(self.all_dates.dates) > 1)
        options = replace(self.options, out=staging / folder.model_files(config)[name]["grid"])
        album.start(name)
        with open_result(
            [target], fitted.description, names, options, ["filled"], config.title
        ) as result:
            result.write(fitted, [album], self.cache)
            result.describe({"model": name, "model_arguments": config.model_arguments(name)})
            result.describe(decisions(fitted) | {"seed": config.seed})
        self.failures |= result.failures | self.failures
        if not result.counts["predicted"]:
            raise InputError(
                next(iter(result.failures.values()), None)
                or "No cell of the grid is both in the region and near enough to the data. "
                "Lower grid.spacing_km, or raise grid.max_distance_km."
            )
        return fitted

    def _save(self, settings: Settings, fitted: FittedField, path: Path) -> None:
        model_file.save(settings, fitted, path)

    def _refuse_emptiness(self) -> None:
        date = self.inputs.dates[0]
        try:
            date.read().require(2, date.description)
        except InputError as error:
            if not self.inputs.is_series:
                raise
            count, first = len(self.shown), self.shown[date.time]
            raise InputError(f"All {count:,} scenes failed. The first, {first}: {error}") from None

    def _native(self) -> Target:
        if target := Target.of_input_grid(self.inputs):
            return target.cropped(self.config.grid.crop)
        raise InputError(
            f"grid is native, but {self.inputs.opened[0].label} holds scattered points. "
            "Give grid.spacing_km, or leave grid out."
        )

    def _describe_grid(self) -> dict[str, Any]:
        grid, spacing = self.target.grid, self.target.spacing_km or self.spacing_km
        return {"crs": grid.crs and grid.crs.srs, "spacing_km": spacing, "shape": [*grid.shape]}

    def _describe_series(self) -> dict[str, Any]:
        good = [time for time in self.shown if time in self.scenes and time not in self.failures]
        if not good:
            time, error = next(iter(self.failures.items()))
            raise InputError(f"All {len(self.shown):,} scenes failed. The first, {time}: {error}")
        failed = [time for time in self.shown if time in self.failures]
        shown = [*self.shown.values()]
        return {
            "reused": len(self.reused.intersection(good)),
            "failures": [
                *(
                    {"scene": self.shown[time], "time": time, "error": self.failures[time]}
                    for time in failed
                ),
                *({"scene": name, "error": error} for name, error in self.inputs.failures.items()),
            ],
            "overall": self.overall,
            "scenes": [
                {"scene": self.shown[time], **self.scenes[time], "time": time} for time in good
            ],
            "breaks": [shown[at - 1 : at + 1] for at in breaks(self.inputs.timeline)],
            "sheets": folder.sheet_names(self.config),
            "interval_sheets": folder.sheet_names(self.config, "interval"),
        }


def model_settings(config: Config, name: str) -> Settings:
    """Return the settings of one of a config's models."""
    return Settings.among(config.arguments() | {"model": MSSS(**config.model_arguments(name))})


def output_options(config: Config) -> OutputOptions:
    """Return what a config asks to be written."""
    return OutputOptions.among(
        config.arguments() | {"max_distance_km": config.grid.max_distance_km}
    )


def _survey(date: Date) -> dict[str, Any]:
    """Return what summary.json says of a date's data, and their extent."""
    obs, description = date.read(), date.description
    counts = obs.counts
    return {
        "synthetic": bool(description["synthetic"]),
        **{key: description[key] for key in (*_FIELD, "sources")},
        "time": date.time if "T" in date.time else None,
        "pixels": counts.pixels,
        "removed": {name: counts.removed[name] for name in FILTERS if name != "no_time"},
        "no_data_codes": dict(counts.codes),
        "observations": obs.count,
        "extent": obs.data_extent.extent.to_record() if obs.count > 1 else None,
    }


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Model {name!r}: {error}") from None
