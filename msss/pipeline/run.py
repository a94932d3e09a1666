"""`msss run`: from a config to an output folder."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msss.io import expand_paths
from msss.io.covariates import Covariate
from msss.pipeline import series, single
from msss.pipeline.cluster import connected
from msss.pipeline.fitting import check_models
from msss.pipeline.outputs import REPORT, output_folder
from msss.pipeline.schedule import find_scenes
from msss.report.report import text_report
from msss.runtime.progress import Progress, quiet

if TYPE_CHECKING:
    from msss.config import Config


@dataclass(frozen=True)
class Outcome:
    """What a run found, as data and as text, and a message for each scene that failed."""

    summary: dict[str, Any]
    text: str
    failures: list[str] = field(default_factory=list)


def run_config(config: Config, out: Path, progress: Progress = quiet) -> Outcome:
    """Run a config, as one scene or as a series if its inputs hold several times."""
    out = Path(out).expanduser()
    check_models(config)
    paths = expand_paths(config.inputs, config.folder)
    side_files = _side_files(config)
    protected = [*paths, *side_files, *filter(None, [config.path])]
    with connected(config.scheduler):
        scenes, unplaced = find_scenes(config, paths, progress)
        if len(scenes) > 1:
            summary = series.run_series(
                config, scenes, unplaced, side_files, protected, out, progress
            )
        else:
            seed = secrets.randbits(32) if config.seed is None else config.seed
            config = config.model_copy(update={"seed": seed})
            with output_folder(out, single.output_names(config), protected) as staging:
                summary = single.run_scene(config, paths, staging, progress)
    failures = [f"{row['scene']} failed: {row['error']}" for row in summary.get("failures", [])]
    return Outcome(summary, f"{text_report(summary)}\n\nOpen {out / REPORT}", failures)


def _side_files(config: Config) -> list[str]:
    """Return the files that the config reads besides its inputs."""
    options = config.read_options()
    specs = [*options["covariates"], *(options[key] for key in ("mask", "error") if key in options)]
    files = [Covariate.parse(spec).file for spec in specs]
    region = options.get("region")
    files += [region] if isinstance(region, str) and Path(region).is_file() else []
    return [file for file in files if file]
