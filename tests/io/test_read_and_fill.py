"""What a reader finds out reaches the summary and the output."""

import numpy as np
import pytest
import xarray as xr

from msss import read
from tests.command import in_process
from tests.io.files import EAST, NORTH, geotiff, lonlat_file
from tests.io.test_read_places import POLE

ROWS, COLUMNS = np.mgrid[:12, :12]
SLOPE = 500.0 + ROWS + COLUMNS


@pytest.fixture
def msss(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    return in_process(monkeypatch, capsys)


def test_a_series_of_geotiffs_with_undeclared_voids(msss):
    for day in (1, 2):
        values = np.int16(SLOPE + day)
        values[3 * day, 5] = -32768
        geotiff(f"lst_2020-07-0{day}.tif", values)
    status, summary, _ = msss("fill", "lst_*.tif", "-o", "out.zarr")
    assert status == 0 and "-32768 for no data (2 values)" in summary
    filled = read("out.zarr", "filled", time="2020-07-02").value
    np.testing.assert_allclose(filled, SLOPE.ravel() + 2, atol=0.5)


@pytest.mark.parametrize("day", ["2001-02-30", "2001-03-01"])
def test_the_output_keeps_the_calendar(msss, day):
    more = {
        "time": ("time", [59, 60], {"units": "days since 2001-01-01", "calendar": "360_day"}),
        "v": ("time lat lon", [SLOPE, SLOPE], {}),
    }
    lonlat_file("in.nc", SLOPE, more=more)
    assert msss("fill", "in.nc", "--time", day, "-o", "out.nc")[0] == 0
    with xr.open_dataset("out.nc") as result:
        time = result.time.item()
    assert (time.calendar, time.strftime("%Y-%m-%d")) == ("360_day", day)


@pytest.mark.parametrize("link", ["wgs: lat lon pole: rlon rlat", "wgs"])
def test_the_output_lies_where_the_input_does(msss, link):
    axes = {name: (name, np.arange(12.0), {"units": "degrees"}) for name in ("rlat", "rlon")}
    data = xr.Dataset({"v": (tuple(axes), SLOPE)}, axes | {"pole": ((), 0, POLE)})
    obs = read(data)
    data.v.attrs["grid_mapping"] = link
    data.assign_coords(
        lon=(data.v.dims, obs.lon.values.reshape(12, 12), EAST),
        lat=(data.v.dims, obs.lat.values.reshape(12, 12), NORTH),
        wgs=((), 0, {"grid_mapping_name": "latitude_longitude"}),
    ).to_netcdf("in.nc")
    assert msss("fill", "in.nc", "-o", "out.nc")[0] == 0
    with xr.open_dataset("out.nc") as result:
        assert ("crs" in result.variables) == ("pole" in link)
        by_mapping = result.drop_vars(["lon", "lat"]) if "pole" in link else result
        np.testing.assert_allclose(read(by_mapping, "filled").lat, obs.lat)
