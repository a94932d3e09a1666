"""Check validation, zonal means, probabilities and draws against values that are known.

python scripts/benchmark_answers.py [validation] [stations] [zones] [frost]

The real data are in the folder that MSSS_DATA names. Only the zones' scene is synthetic.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from measure import DATA, in_new_process

import msss
from msss.geo import borders
from msss.studies.scene import SyntheticScene

CUBES = ("albedo_texas", "alboran", "goes_pampas", "modis_august", "global_sst")


def rmse(errors) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def split_cube(name: str) -> tuple[xr.DataArray, xr.DataArray, np.ndarray]:
    """Return a cube's truth, the part that is given, and where it is scored."""
    cube = xr.load_dataset(DATA / "cubes" / f"{name}.nc")
    return cube.value, cube.value.where(cube.hidden == 0), cube.hidden.values == 1


def split_modis() -> tuple[xr.DataArray, xr.DataArray, np.ndarray]:
    table = pd.read_csv(DATA / "points" / "heaton_modis.csv.gz")
    grid = table.set_index(["lat", "lon"]).to_xarray()
    hidden = (grid.is_train == 0) & grid.truth.notnull()
    return grid.truth, grid.truth.where(grid.is_train == 1), hidden.values


def validation(names: list[str], seeds: int) -> None:
    """Compare the default validation of the given values with the error on the hidden ones."""
    print("data: RMSE on hidden pixels; validation's RMSE (ratio), coverage, baselines, CPU s")
    for name in names:
        truth, given, hidden = split_modis() if name == "modis" else split_cube(name)
        mask = {"mask": truth.notnull().any("time")} if "time" in truth.dims else {}
        filled = msss.fill(given, random_state=0, **mask)["mean"]
        actual = rmse((filled - truth).values[hidden])
        for seed in range(seeds):
            start = time.process_time()
            scores = msss.validate(given, random_state=seed, **mask)
            own, seconds = scores.loc["msss"], time.process_time() - start
            others = ", ".join(f"{key} {value:.4g}" for key, value in scores.rmse[1:].items())
            print(
                f"{name}: {actual:.4g}; {own.rmse:.4g} ({own.rmse / actual:.2f}), "
                f"{own.coverage:.3f}, {others}, {seconds:.0f}",
                flush=True,
            )


def stations(seeds: int) -> None:
    """Cross-validate the Colorado stations with their elevation."""
    path = DATA / "points" / "colorado_stations.csv"
    for seed in range(seeds):
        own = msss.validate(path, "tmax", covariates="elevation", folds=10, random_state=seed)
        print(
            f"Colorado, ten folds: RMSE {own.rmse['msss']:.3f}, coverage {own.coverage['msss']:.3f}"
        )


def zones(demo: Path | None) -> None:
    """Time one command for the states' means from the demo's model, and count those that hold."""
    with tempfile.TemporaryDirectory() as name:
        folder, scene = Path(name), SyntheticScene()
        model = (demo or folder) / "default.model.nc"
        if demo is None:
            mapper = msss.Mapper(covariates=["view_zenith"], region="conus", random_state=0)
            mapper.fit(scene.write(folder), "BHRiso", keep={"max": 0.5}).save(model)
        command = "msss", "predict", model, "--zones", "us-states", "-o", folder / "states.csv"
        before = os.times()
        seconds, peak, _ = in_new_process([sys.executable, "-m", *command])
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        table = pd.read_csv(folder / "states.csv", index_col="zone")
    for state in table.index:
        area = borders.state_areas()[state]
        west, south, east, north = area.bounds
        lon, lat = np.meshgrid(np.linspace(west, east, 600), np.linspace(south, north, 600))
        inside = shapely.contains_xy(area, lon, lat)
        values = scene.truth(lon[inside], lat[inside])
        table.loc[state, "truth"] = np.average(values, weights=np.cos(np.radians(lat[inside])))
    table["z"] = (table["mean"] - table.truth) / table.sd
    print(table.round(5).to_string())
    print(
        f"SYNTHETIC scene: {table.truth.between(table.lower, table.upper).sum()} of {len(table)} "
        f"intervals hold the truth; {seconds:.1f} s, {cpu:.1f} CPU s, {peak:.2f} GB"
    )


def frost() -> None:
    """Check probabilities, and intervals for the daily minimum, on the pampas' hidden pixels."""
    truth, given, hidden = split_cube("goes_pampas")
    mapper_file = Path(tempfile.mkdtemp()) / "model.nc"
    start = time.process_time()
    result = msss.fill(given, mask="observed", draws=200, random_state=0, save=mapper_file)
    print(f"goes_pampas: filled with 200 draws in {time.process_time() - start:.0f} CPU s")
    # Hours without a true value are left out of the drawn minima too.
    days, least = truth.time.dt.floor("D"), []
    for _, hours in truth.groupby(days).groups.items():
        known = np.isfinite(truth.values[hours])
        scored = hidden[hours].any(axis=0)
        drawn = np.where(known, result.draws[:, hours].values, np.inf).min(axis=1)[:, scored]
        actual = np.where(known, truth.values[hours], np.inf)[:, scored]
        lower, upper = np.quantile(drawn, [0.025, 0.975], axis=0)
        is_hidden = np.take_along_axis(hidden[hours][:, scored], actual.argmin(axis=0)[None], 0)[0]
        least.append([(lower <= actual.min(axis=0)) & (actual.min(axis=0) <= upper), is_hidden])
    holds, is_hidden = np.hstack(least)
    print(
        f"daily minimum: covered at {holds.mean():.3f} of {len(holds):,} pixel-days with a hidden "
        f"hour, and {holds[is_hidden].mean():.3f} of the {is_hidden.sum():,} where it was hidden"
    )
    mapper, values = msss.load(mapper_file), truth.values[hidden]
    times = truth.time.values[hidden.any(axis=(1, 2))]
    for threshold in np.quantile(values, [0.1, 0.5, 0.9]).round(1):
        chance = mapper.predict(like=given, time=list(times), below=threshold).probability_below
        table = pd.DataFrame({"chance": chance.values[hidden[hidden.any(axis=(1, 2))]]})
        table["share"] = values < threshold
        bins = table.dropna().groupby((table.chance * 5).clip(upper=4).dropna().astype(int))
        gaps = (bins.mean().chance - bins.mean().share).round(3)
        print(f"below {threshold}: off by {gaps.tolist()} in bins of {bins.size().tolist()}")
    shutil.rmtree(mapper_file.parent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["validation", "stations", "zones", "frost"])
    parser.add_argument("--data", nargs="+", default=["modis", *CUBES], help="for validation")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--demo", type=Path, help="a folder from msss demo, to spare a fit")
    given = parser.parse_args()
    parts = {
        "validation": lambda: validation(given.data, given.seeds),
        "stations": lambda: stations(given.seeds),
        "zones": lambda: zones(given.demo),
        "frost": frost,
    }
    for part in given.parts:
        parts[part]()


if __name__ == "__main__":
    main()
