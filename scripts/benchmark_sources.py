"""What telling sources apart gains: on real albedo, land temperature and aerosol, and synthetic.

Usage: MSSS_DATA=folder python scripts/benchmark_sources.py [PART ...]
The parts are haig, grades, aerosol, synthetic, offsets and cost.
"""

import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import xarray as xr
from measure import data_files, print_table
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

import msss

SCORES = "Case", "Fit", "RMSE", "Coverage", "CPU seconds"
SIDE = 120


def scores(truth, result) -> list[float]:
    mean, lower, upper = (np.asarray(result[name]) for name in ("mean", "lower", "upper"))
    truth = np.asarray(truth)
    scored = np.isfinite(truth)
    covered = (lower <= truth) & (truth <= upper)
    return [float(np.sqrt(np.mean((mean - truth)[scored] ** 2))), float(covered[scored].mean())]


def cpu(job: Callable, *arguments, **options) -> tuple:
    started = time.process_time()
    return job(*arguments, **options), time.process_time() - started


def haig() -> Iterator[list]:
    table = pd.read_csv(data_files("points/haig_albedo.csv.gz")[0])
    given, held = table[table.hidden == 0], table[table.hidden == 1]
    for name, rows, options in [
        ("MOD10A1 alone", given[given.source == "MOD10A1"], {}),
        ("Three, pooled", given, {"source": False}),
        ("Three sources", given, {"reference": "MOD10A1"}),
    ]:
        mapper, seconds = cpu(msss.Mapper(random_state=0, **options).fit, rows, "value")
        result = mapper.predict(held[["lon", "lat", "time"]]).loc[held.index]
        yield ["Haig Glacier", name, *scores(held.value, result), seconds]
    print(mapper.sources_, file=sys.stderr)


def grades() -> Iterator[list]:
    data = xr.load_dataset(data_files("conus/land_temperature.nc")[0])
    given = data.drop_vars("hidden")
    given["LST"] = data.LST.copy(data=data.LST.where(data.hidden == 0).values)
    truth = data.LST.where((data.hidden == 1) & (data.land == 1))
    for name, source in [("Grades pooled", False), ("Grades as sources", True)]:
        result, seconds = cpu(msss.fill, given, "LST", mask="land", source=source, random_state=0)
        for case, grade in [("best", 0), ("all", 1)]:
            found = scores(truth.where(grade >= data.DQF), result)
            yield [f"Land temperature, {case} pixels", name, *found, seconds]


def aerosol() -> Iterator[list]:
    """Hide every other 100 km block of East's pixels, and score its best ones that West sees."""
    both = msss.read(data_files("goes/*AODC*"), "AOD", region="conus").drop_vars("time")
    lon, lat, is_east = both.lon.values, both.lat.values, both.satellite_lon.values > -100
    places = np.column_stack([lon * np.cos(np.radians(lat)), lat]) * 111.2
    is_shared = KDTree(places[~is_east]).query(places, distance_upper_bound=4)[0] < 4
    blocks = np.floor(lon / 1.2).astype(int), np.floor(lat / 0.9).astype(int)
    key = blocks[0] * 1000 + blocks[1]
    shares = pd.Series(is_shared[is_east]).groupby(key[is_east]).mean()
    is_seen = is_east & np.isin(key, shares.index[shares > 0.2])
    fits = {"East alone": (is_east, True), "Pooled": (True, False), "Sources": (True, True)}
    for name, (rows, source) in fits.items():
        truths, results, seconds = [], [], 0.0
        for fold in (0, 1):
            hidden = is_seen & (sum(blocks) % 2 == fold)
            mapper = msss.Mapper(source=source, random_state=0)
            seconds += cpu(mapper.fit, both.isel(obs=rows & ~hidden))[1] / 2
            held = both.isel(obs=hidden & is_shared & (both.source.values == 0))
            truths.append(held.value.values)
            results.append(mapper.predict(pd.DataFrame({"lon": held.lon, "lat": held.lat})))
        yield ["Aerosol", name, *scores(np.concatenate(truths), pd.concat(results)), seconds]
    print(mapper.sources_, file=sys.stderr)


class Scene:
    """A synthetic field, and what sensors see of it."""

    def __init__(self, seed: int, side: int = SIDE) -> None:
        self.rng, self.side = np.random.default_rng(seed), side
        self.truth = 295 + 3 * self.smooth(8) + self.smooth(1.5)
        self.cloud = self.smooth(8) > 0.3
        self.east = np.broadcast_to(np.linspace(0, 1, side), (side, side))
        self.first = self.seen("first", where=~self.cloud)

    def smooth(self, width: float) -> np.ndarray:
        """Return a random field of unit variance."""
        field = gaussian_filter(self.rng.standard_normal((self.side,) * 2), width)
        return field / field.std()

    def seen(self, platform, offset=0.0, noise=0.3, where=True, coarsen=1) -> xr.DataArray:
        """Return a sensor's image."""
        steps = np.arange(self.side) / 100
        values = np.where(where, self.truth + offset, np.nan)
        image = xr.DataArray(values, {"lat": 35 + steps, "lon": -100 + steps}, name="lst")
        image = image.coarsen(lat=coarsen, lon=coarsen).mean()
        image += noise * self.rng.standard_normal(image.shape)
        return image.assign_attrs(units="K", platform=platform, synthetic=1)


def _regridded(scene: Scene) -> xr.DataArray:
    coarse = scene.seen("second", 3, coarsen=6)
    return coarse.reindex_like(scene.first, method="nearest")


SECOND_SENSORS: dict[str, Callable[[Scene], xr.DataArray]] = {
    "Same pixels, noisier": lambda scene: scene.seen("second", 3, 1.0),
    "Twice as coarse": lambda scene: scene.seen("second", 3, coarsen=2),
    "Six times as coarse": lambda scene: scene.seen("second", 3, coarsen=6),
    "Coarse, on the fine grid": _regridded,
    "Bias varies over the map": lambda scene: scene.seen("second", 3 * np.cos(4 * scene.east), 0.5),
    "Coarse, with such a bias": lambda scene: scene.seen("second", 4 * scene.east, coarsen=6),
    "Pure noise": lambda scene: scene.seen("second", 295 - scene.truth, 3.0),
}


def synthetic() -> Iterator[list]:
    """Score new values of the first sensor under its clouds, in three scenes."""
    for name, second in [("First alone", None), *SECOND_SENSORS.items()]:
        found = []
        for scene in map(Scene, range(3)):
            truth = scene.seen("first", where=scene.cloud)
            inputs = [scene.first, second(scene)] if second else scene.first
            result, seconds = cpu(msss.fill, inputs, random_state=0)
            clear = scores(np.where(scene.cloud, np.nan, scene.truth), result)[0]
            found.append([*scores(truth, result), seconds, clear])
        yield ["Synthetic", name, *np.mean(found, axis=0)]


def offsets() -> Iterator[list]:
    """Give the sources of 40 synthetic scenes more or less ground in common."""
    for name, gap in [("Half", -30), ("Two columns", -1), ("An edge", 0), ("A gap of 20", 10)]:
        found = []
        for seed in range(40):
            scene, columns = Scene(seed, 60), np.arange(60) - 29.5
            first = scene.seen("first", where=columns < -gap)
            second = scene.seen("second", 3, 0.5, where=columns > gap - gap * (gap == -30))
            mapper = msss.Mapper(random_state=0).fit([first, second])
            error, sd = mapper.sources_.loc["second", ["offset", "offset_sd"]] - [3, 0]
            truth = scene.seen("first", where=first.isnull().values if gap > -30 else True)
            covered = scores(truth, mapper.predict(like=first))[1]
            found.append([error**2, sd**2, abs(error) < 1.96 * sd, covered])
        squares, variance, *coverages = np.mean(found, axis=0)
        yield [name, np.sqrt(squares), np.sqrt(variance), *coverages]


def cost() -> Iterator[list]:
    for side in (120, 720):
        scene, usual = Scene(0, side), None
        cases = {"One source": None} | dict([*SECOND_SENSORS.items()][:3:2])
        for name, second in cases.items():
            inputs = [scene.first, second(scene)] if second else [scene.first]
            seconds = min(cpu(msss.fill, inputs, random_state=0)[1] for _ in range(3))
            rows = sum(int(image.count()) for image in inputs)
            usual = usual or seconds / rows
            yield [name, f"{rows:,}", seconds, seconds / rows / usual]


PARTS = {
    "haig": (haig, SCORES),
    "grades": (grades, SCORES),
    "aerosol": (aerosol, SCORES),
    "synthetic": (synthetic, (*SCORES, "RMSE where clear")),
    "offsets": (offsets, ("In common", "Offset's error", "offset_sd", "Covered", "Map's coverage")),
    "cost": (cost, ("Synthetic", "Rows", "CPU seconds", "Cost a row")),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        rows, header = PARTS[part]
        print_table(header, rows())
