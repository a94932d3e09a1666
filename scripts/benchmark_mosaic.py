"""Time and memory of one command on 15 synthetic tiles over the US, shaped like MCD43A3.

python scripts/benchmark_mosaic.py [--side 2400] [--dates 3] [--folder DIR]

A smaller side has larger pixels on the same ground. The tiles are kept in the folder, if given.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from measure import in_new_process, print_table
from pyhdf.SD import SD, SDC
from scipy import ndimage

COLUMNS = {4: range(8, 14), 5: range(7, 13), 6: range(8, 11)}
TILES = [(h, v) for v in COLUMNS for h in COLUMNS[v]]
TILE_METRES = 1111950.519667
ALBEDO, QUALITY = "Albedo_WSA_shortwave", "BRDF_Albedo_Band_Mandatory_Quality_shortwave"
NOISE_SD, FILL = 0.004, 32767


def texture(seed, scales, h, v, side):
    """Return a tile of a field that runs on across tiles, with features so many to a tile."""
    field = np.zeros((side, side), np.float32)
    for count in scales:
        knots = np.random.default_rng([*seed, count]).standard_normal(
            (3 * count + 2, 7 * count + 2), "f4"
        )
        corner = np.array([v - 4, h - 7]) * count
        field += ndimage.affine_transform(knots, [count / side] * 2, corner, field.shape, order=1)
    return field


def truth(h, v, day, side):
    ground = texture([0], (2, 10, 50, side // 3), h, v, side)
    return 0.17 + 0.015 * ground + 0.004 * texture([1, day], (3, 20), h, v, side)


def write_tile(folder, h, v, day, side):
    noise = np.random.default_rng([2, h, v, day]).normal(0, NOISE_SD, (side, side))
    cloud = texture([3, day], (4, 16, 64), h, v, side)
    layers = {
        ALBEDO: np.where(cloud > 0.6, FILL, 1000 * (truth(h, v, day, side) + noise) + 0.5),
        QUALITY: np.select([cloud > 0.6, cloud > 0], [255, 1]),
    }
    left, top = (h - 18) * TILE_METRES, (9 - v) * TILE_METRES
    listed = "".join(f'DataFieldName="{name}"\nDimList=("YDim","XDim")\n' for name in layers)
    path = folder / f"MCD43A3.A2021{180 + day}.h{h:02}v{v:02}.061.synthetic.hdf"
    file = SD(str(path), SDC.WRITE | SDC.CREATE | SDC.TRUNC)
    file.synthetic = "true"
    setattr(
        file,
        "StructMetadata.0",
        f'GROUP=GRID_1\nGridName="MOD_Grid_BRDF"\nXDim={side}\nYDim={side}\n'
        f"UpperLeftPointMtrs=({left:.6f},{top:.6f})\n"
        f"LowerRightMtrs=({left + TILE_METRES:.6f},{top - TILE_METRES:.6f})\n"
        "Projection=GCTP_SNSOID\nProjParams=(6371007.181000,0,0,0,0,0,0,0,0,0,0,0,0)\n"
        f"SphereCode=-1\n{listed}END_GROUP=GRID_1\n",
    )
    for name, kind, dtype, fill in (ALBEDO, SDC.INT16, "i2", FILL), (QUALITY, SDC.UINT8, "u1", 255):
        stored = file.create(name, kind, (side, side))
        stored.setfillvalue(fill)
        stored.setcompress(SDC.COMP_DEFLATE, 1)
        if name == ALBEDO:
            stored.scale_factor = 0.001
        stored[:] = layers[name].astype(dtype)
        stored.endaccess()
    file.end()


def scores(path, side):
    """Return the RMSE and the coverage in the gaps of the last date, over two tiles that meet."""
    with xr.open_dataset(path) as result:
        part = result.isel(time=-1, y=slice(side, 2 * side), x=slice(2 * side, 4 * side)).load()
        day = result.sizes["time"] - 1
    true = np.hstack([truth(h, 5, day, side) for h in (9, 10)])
    gaps = (part.distance_to_data > 0).values
    new = true + np.random.default_rng(4).normal(0, NOISE_SD, true.shape)
    is_inside = ((part.lower <= new) & (new <= part.upper)).values
    return float(np.sqrt(np.mean((part["mean"].values - true)[gaps] ** 2))), is_inside[gaps].mean()


def measure(folder, side, dates):
    folder.mkdir(parents=True, exist_ok=True)
    for day in range(dates):
        for h, v in TILES:
            write_tile(folder, h, v, day, side)
    command = [sys.executable, "-m", "msss", "fill", folder / "MCD43A3.*.hdf", "--var", ALBEDO]
    command += ["--region", "conus", "--seed", 0, "-o", folder / "albedo.nc"]
    seconds, peak, said = in_new_process(command)
    print(said)
    header = "Side", "Dates", "Seconds", "Peak GB", "RMSE in gaps", "Coverage"
    print_table(header, [(side, dates, seconds, peak, *scores(folder / "albedo.nc", side))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=2400, help="pixels along a tile")
    parser.add_argument("--dates", type=int, default=3)
    parser.add_argument("--folder", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        measure(given.folder or Path(temporary), given.side, given.dates)
