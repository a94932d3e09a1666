"""Accuracy on global data: gaps on a pole and on 180°, Argo floats, and a turned globe.

Usage: MSSS_DATA=folder python scripts/benchmark_sphere.py [gaps] [turned]
"""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from measure import data_files, print_table, timed
from scipy.interpolate import RBFInterpolator

import msss
from msss.geo.sphere import unit_vectors

HEADER = "Hidden", "Places", "RMSE", "Coverage", "Seconds", "RMSE of scipy's RBF"


def sea_temperature() -> pd.DataFrame:
    obs = msss.read(data_files("cf/reduced.nc"), "sst")
    return pd.DataFrame({key: obs[key].values.astype(float) for key in ("lon", "lat", "value")})


def near(table: pd.DataFrame, lon: float, lat: float, degrees: float) -> np.ndarray:
    return unit_vectors(table.lon, table.lat) @ unit_vectors(lon, lat) > np.cos(np.radians(degrees))


def scores(name: str, table: pd.DataFrame, hidden: np.ndarray, with_peer: bool = True) -> list:
    seen, truth = table[~hidden], table.value[hidden].to_numpy()
    places = table.loc[hidden, ["lon", "lat"]]
    seconds, found = timed(lambda: msss.Mapper(random_state=0).fit(seen, "value").predict(places))
    covered = np.mean((found.lower <= truth) & (truth <= found.upper))
    row = [name, len(truth), np.sqrt(np.mean((found["mean"] - truth) ** 2)), covered, seconds]
    if not with_peer:
        return [*row, ""]
    seen = seen.groupby(["lon", "lat"], as_index=False).mean()
    peer = RBFInterpolator(unit_vectors(seen.lon, seen.lat), seen.value, 200, kernel="linear")
    return [*row, np.sqrt(np.mean((peer(unit_vectors(places.lon, places.lat)) - truth) ** 2))]


def gaps() -> Iterator[list]:
    sea = sea_temperature()
    yield scores("OISST north of 78°", sea, sea.lat.to_numpy() > 78)
    yield scores("OISST within 14° of 35° N, 180°", sea, near(sea, 180, 35, 14))
    argo = pd.read_csv(data_files("points/argo.csv.gz")[0]).rename(columns={"temp100": "value"})
    yield scores("Argo, every tenth row", argo, np.arange(len(argo)) % 10 == 0, with_peer=False)


def turned() -> Iterator[list]:
    """Hide 60 discs spread evenly over the globe, and turn them with the data."""
    sea, steps = sea_temperature(), np.arange(60)
    centres = zip(137.508 * steps, np.degrees(np.arcsin((steps + 0.5) / 30 - 1)), strict=True)
    hidden = np.any([near(sea, *centre, 8) for centre in centres], axis=0)
    for turn in range(0, 360, 67):
        table = sea.assign(lon=(sea.lon + turn) % 360)
        yield scores(f"OISST, discs of radius 8°, turned {turn}°", table, hidden, not turn)


if __name__ == "__main__":
    parts = {"gaps": gaps, "turned": turned}
    print_table(HEADER, (row for name in sys.argv[1:] or parts for row in parts[name]()))
