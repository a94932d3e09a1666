"""`msss demo`: the published study on a synthetic scene, and a synthetic week with snow."""

from collections.abc import Sequence
from pathlib import Path

from msss.cli.config_file import load_config
from msss.cli.folder import REPORT, check_folder, locked, output_folder, output_names
from msss.cli.study import Study, open_study
from msss.errors import InputError
from msss.report.report import text_report
from msss.runtime.cache import Cache
from msss.runtime.progress import shown, step, under
from msss.studies import published, scene, snow_week

CONFIG_NAME = "demo.yaml"
CONFIG = f"""\
# A synthetic scene, written by `msss demo`. Edit this file and give it to `msss run`.
title: White-sky albedo from two satellites
inputs:
  - {scene.EAST.file_name}
  - {scene.WEST.file_name}
variable: BHRiso
keep: {{max: 0.5}}
region: conus
covariates: [view_zenith]  # the scene's true effect is {scene.VIEW_ZENITH_BIAS} a degree
holdout: {{kind: random, fraction: 0.1}}  # as published; `gaps` tests the filling of clouds
models:
  hyper-g:
    {{unselected: zero, roots: 10, nu: 1, g_prior: hyper-g, split_prior: [1, 5], max_iter: 1000}}
  new-prior: {{unselected: zero, roots: 10, nu: 1}}
  default: {{}}
grid: {{spacing_km: 5}}
seed: 0
"""


@shown()
def run_demo(out: Path, overrides: Sequence[str] = (), stride: int = 1) -> str:
    """Write the scene, its config and the run's outputs into `out`; return text to print.

    `overrides` change the config as in `msss run`, and `stride` keeps one line and pixel of the
    scene in that many.
    """
    out = Path(out).expanduser()
    kept = out / CONFIG_NAME
    if kept.exists() and not (kept.is_file() and kept.read_bytes() == CONFIG.encode()):
        raise InputError(
            f"{kept} is not the demo's own config, and would be replaced. "
            "Give it to `msss run`, or choose another folder with --out."
        )
    files = [scene.EAST.file_name, scene.WEST.file_name, *snow_week.FILES]
    with locked(out), output_folder(out, files, []) as staging:
        (staging / CONFIG_NAME).write_bytes(CONFIG.encode())
        config = load_config(staging / CONFIG_NAME, overrides)
        # Users edit the config, so it stays off the list of files that a later run may clear.
        (staging / CONFIG_NAME).unlink()
        check_folder(out, output_names(config, is_series=False, has_truth=True), [])
        step("Making a synthetic scene")
        truth = scene.SyntheticScene()
        truth.write(staging, stride)
        with under("Snow week"):
            snow = snow_week.run(truth.surface, staging)
        study = Study(config, open_study(config)[1][""], Cache())
        summary = study.write(staging, truth, published=published.ALBEDO, snow=snow)
        if not kept.exists():
            (staging / CONFIG_NAME).write_bytes(CONFIG.encode())
    return f"{text_report(summary)}\n\nOpen {out / REPORT}"
