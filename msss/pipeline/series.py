"""A run over many scenes: each is a task, and what is finished is kept for the next run."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
from pyproj import CRS

from msss import __version__
from msss.errors import InputError
from msss.geo import Projection, fitting_projection
from msss.io import atomic_folder, atomic_path, fingerprint, refuse_overwrite
from msss.io.sources import short_name
from msss.pipeline import stack
from msss.pipeline.fitting import map_model
from msss.pipeline.footprint import bounds_in
from msss.pipeline.map_grid import MapGrid, Tiling
from msss.pipeline.metadata import spoken_times
from msss.pipeline.outputs import check_folder, file_stems, output_folder, read_record, write_json
from msss.pipeline.sample import Sample
from msss.pipeline.schedule import Scene
from msss.runtime.parallel import active_client, map_threads, serial
from msss.runtime.progress import Progress, quiet

if TYPE_CHECKING:
    from msss.config import Config

FINISHED, _PLAN, _RECORD = "finished-scenes", "plan.json", "scene.json"
# These keys change how a series is run or shown, and no scene's result.
_IMMATERIAL = {"inputs": True, "title": True, "series": True, "scheduler": True, "chunks": True}
_SURVEYED_SCENES = 4
# A scene's peak for each observation, with and without the default model, and the share of this
# machine's memory that the scenes under way may take.
_BYTES_WITH_SWEEP, _BYTES_WITHOUT, _MEMORY_SHARE = 6000, 1000, 0.6


def run_series(
    config: Config,
    scenes: list[Scene],
    unplaced: list[dict],
    side_files: list[str],
    protected: list[Any],
    out: Path,
    progress: Progress,
) -> dict[str, Any]:
    """Fit the scenes that are not finished in `out`, then stack them all; return the summary.

    `unplaced` are failures already known, `side_files` the covariates' and region's files, and
    `protected` everything that must not be overwritten.
    """
    store, names = out.absolute() / FINISHED, stack.output_names(config)
    check_folder(out, names, protected)
    refuse_overwrite(store, protected)
    if os.path.lexists(store) and not read_record(store / _PLAN):
        raise InputError(f"{store} was not written by msss. Move it, or choose another --out.")
    plan = _plan(config, scenes, side_files, store, progress)
    config = config.model_copy(update={"seed": plan["seed"]})
    tiling = Tiling(Projection(CRS(plan["crs"]), plan["center_lon"]), plan["spacing"])

    folders = [store / name for name in _folder_names(scenes)]
    records, tasks = {}, {}
    for scene, folder in zip(scenes, folders, strict=True):
        files = [
            (short_name(step.path), fingerprint(step.path), step.index) for step in scene.steps
        ]
        key = _digest([plan, files])
        if finished := _finished(folder, key):
            records[folder] = finished
        else:
            own = config.model_copy(update={"inputs": scene.paths})
            tasks[folder] = partial(_run_scene, own, scene, tiling, folder, key)
    at_once = _scenes_at_once(config, plan["observations"])
    records |= zip(tasks, _run_tasks(list(tasks.values()), at_once, progress), strict=True)

    names_shown = spoken_times([scene.time for scene in scenes])
    results: list[dict] = [
        records[folder] | {"scene": shown, "time": scene.time, "folder": folder}
        for scene, folder, shown in zip(scenes, folders, names_shown, strict=True)
    ]
    if all("error" in result for result in results):
        raise _all_failed(scenes, results[0]["error"])
    with output_folder(out, names, protected) as staging:
        reused = len(scenes) - len(tasks)
        return stack.write_series(config, tiling, results, unplaced, reused, staging, progress)


def _plan(
    config: Config, scenes: list[Scene], side_files: list[str], store: Path, progress: Progress
) -> dict[str, Any]:
    """Return the seed and cells that all scenes share: the last run's, if it had these settings."""
    settings = config.model_dump(exclude=_IMMATERIAL | {"grid": {"format"}})
    digest = _digest([__version__, settings, [fingerprint(file) for file in side_files]])
    if (plan := read_record(store / _PLAN)).get("settings") == digest:
        return plan
    seed = secrets.randbits(32) if config.seed is None else config.seed
    tiling, count = _survey(config.model_copy(update={"seed": seed}), scenes, progress)
    plan = {
        "msss_version": __version__,
        "settings": digest,
        "seed": seed,
        "crs": tiling.projection.crs.srs,
        "center_lon": tiling.projection.center_lon,
        "spacing": tiling.spacing,
        "observations": count,
    }
    with atomic_path(store / _PLAN) as temporary:
        write_json(temporary, plan)
    return plan


def _survey(config: Config, scenes: list[Scene], progress: Progress) -> tuple[Tiling, int]:
    """Choose the cells, and find the most observations, from a few scenes spread through time."""
    step = max(len(scenes) // _SURVEYED_SCENES, 1)
    projections, outlines, spacings, errors, most = [], [], [], [], 0
    for index in sorted(range(len(scenes)), key=lambda index: index % step):
        progress("Choosing the grid")
        try:
            sample = Sample(config, scenes[index].paths, scenes[index].choice)
        except Exception as error:  # the scene's own task will meet and report it
            errors.append(_message(error))
            continue
        most = max(most, sample.count)
        projections.append(sample.projection)
        outlines.append(sample.outline())
        spacings.append(sample.mapped_footprint.spacing_km)
        if len(outlines) == _SURVEYED_SCENES:
            break
    if not outlines:
        raise _all_failed(scenes, errors[0])
    lon, lat = np.concatenate(outlines, axis=1)
    agreed = all(projection == projections[0] for projection in projections)
    projection = projections[0] if agreed else fitting_projection(lon, lat)
    bounds = bounds_in(projection, lon, lat)
    tiling = Tiling.choose(config, projection, bounds, min(spacings))
    tiling.grid(bounds)  # too fine a grid is refused once, here
    return tiling, most


def _scenes_at_once(config: Config, observations: int) -> int:
    """Return how many scenes this machine has the memory to fit at the same time."""
    sweeps = any(config.model_arguments(name).get("unselected") != "zero" for name in config.models)
    each = observations * (_BYTES_WITH_SWEEP if sweeps else _BYTES_WITHOUT)
    return max(int(_MEMORY_SHARE * psutil.virtual_memory().total / each), 1)


def _run_scene(
    config: Config,
    scene: Scene,
    tiling: Tiling,
    folder: Path,
    key: str,
    progress: Progress = quiet,
) -> dict[str, Any]:
    """Map one scene into `folder`, and return its record, or a record of its error."""
    try:
        with atomic_folder(folder, read_record(folder / _RECORD).get("sizes", ())) as staging:
            sample = Sample(config, scene.paths, scene.choice)
            cells = MapGrid(config, sample, tiling)
            models = {
                name: map_model(
                    config, name, sample, cells, staging / f"{stem}.nc", progress
                ).record
                for name, stem in file_stems(config.models).items()
            }
            x, y = cells.grid.x, cells.grid.y
            record: dict[str, Any] = {
                "msss_version": __version__,
                "key": key,
                "centers": [x[0], y[-1], x[-1], y[0]],
            }
            record |= sample.describe() | {"models": models}
            record["sizes"] = {file.name: file.stat().st_size for file in staging.iterdir()}
            write_json(staging / _RECORD, record)
        return record
    except Exception as error:  # whatever is wrong with one scene, the others must finish
        return {"error": _message(error)}


def _on_one_thread(task: Callable[..., dict], *arguments: Any) -> dict:
    with serial():
        return task(*arguments)


def _run_tasks(tasks: list[Callable[..., dict]], at_once: int, progress: Progress) -> list[dict]:
    if (client := active_client()) is not None:
        from distributed import as_completed

        futures = [client.submit(_on_one_thread, task, pure=False) for task in tasks]
        for _ in as_completed(futures):
            progress("Fitting scenes", len(tasks))
        return [
            {"error": _message(lost)} if (lost := future.exception()) else future.result()
            for future in futures
        ]

    stopped, lock = threading.Event(), threading.Lock()

    def heed_stop(stage: str, total: int | None = None) -> None:
        if stopped.is_set():
            raise InterruptedError

    def run(task: Callable[..., dict]) -> dict:
        # A scene that runs alone has every core to itself.
        record = (
            task(heed_stop) if min(at_once, len(tasks)) == 1 else _on_one_thread(task, heed_stop)
        )
        with lock:
            if not stopped.is_set():
                progress("Fitting scenes", len(tasks))
        return record

    try:
        return map_threads(run, tasks, most=at_once)
    finally:
        stopped.set()  # after Ctrl-C, scenes under way give up at their next step


def _finished(folder: Path, key: str) -> dict[str, Any] | None:
    record = read_record(folder / _RECORD)
    if record.get("key") != key:
        return None
    files = {folder / name: size for name, size in record["sizes"].items()}
    is_whole = all(file.is_file() and file.stat().st_size == size for file, size in files.items())
    return record if is_whole else None


def _folder_names(scenes: list[Scene]) -> list[str]:
    seen: Counter[str] = Counter()
    names = []
    for scene in scenes:
        seen[scene.time] += 1
        names.append(scene.time.replace(":", "") + f"-{seen[scene.time]}" * (seen[scene.time] > 1))
    return names


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _message(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def _all_failed(scenes: list[Scene], reason: str) -> InputError:
    return InputError(f"All {len(scenes)} scenes failed. The first, {scenes[0].time}: {reason}")
