"""A sea product stays on the sea, and a land product on land. The fields here are synthetic."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import msss
from msss.geo import get_region

MADRID, BISCAY, LAKE = ({"lon": x, "lat": y} for x, y in [(-3.5, 40.5), (-5, 45), (-6, 39)])


def iberia(kind, **attrs):
    """Return a field on one kind of ground, with a gap on each."""
    lon, lat = np.meshgrid(np.arange(-12, 4.1, 0.5), np.arange(35, 47.1, 0.5))
    values = np.sin(lon / 3) + lat / 10 + np.random.default_rng(0).normal(0, 0.02, lon.shape)
    if kind:
        values[get_region("land").contains(lon, lat) != (kind == "land")] = np.nan
    field = xr.DataArray(values, {"lat": lat[:, 0], "lon": lon[0]}, name="value", attrs=attrs)
    field.loc[MADRID] = field.loc[BISCAY] = np.nan
    return field


def has(result, *places):
    return [bool(result["mean"].sel(place).notnull().all()) for place in places]


@pytest.mark.parametrize(
    ("kind", "attrs", "expected"),
    [
        ("sea", {"standard_name": "sea_surface_temperature"}, [False, True]),
        ("sea", {"long_name": "Analysed SST"}, [False, True]),
        ("land", {"cell_methods": "area: point where land"}, [True, False]),
        ("land", {"long_name": "Daytime Land-surface Temperature"}, [True, False]),
        ("sea", {"long_name": "temperature"}, [True, True]),
        ("land", {"long_name": "air pressure at sea surface"}, [True, True]),
        (None, {"standard_name": "sea_surface_temperature"}, [True, True]),  # the data deny it
    ],
)
def test_only_the_stated_kind_of_ground_is_filled(kind, attrs, expected):
    assert has(msss.fill(iberia(kind, **attrs), random_state=0), MADRID, BISCAY) == expected


def test_the_region_all_or_a_mask_fills_the_land_too():
    field = iberia("sea", long_name="sea surface temperature")
    for choice in {"region": "all"}, {"mask": xr.ones_like(field)}:
        assert msss.fill(field, random_state=0, **choice).filled.notnull().all()


def test_a_lake_that_was_seen_once_is_filled_on_every_date_and_after_loading(tmp_path):
    field = iberia("sea", long_name="sea surface temperature")
    cube = xr.concat([field, field + 0.1], pd.date_range("2020-01-01", periods=2, name="time"))
    cube.loc[{"time": "2020-01-01", **LAKE}] = 3.0
    result = msss.fill(cube, random_state=0, save=tmp_path / "fit.nc")
    assert has(result, LAKE, LAKE | {"lat": 39.5}, MADRID) == [True, False, False]
    mapper = msss.load(tmp_path / "fit.nc")
    assert mapper.predict(like=field)["mean"].isnull().equals(result["mean"].isnull())
    assert mapper.predict(like=field, region="all")["mean"].notnull().all()


def test_kansas_has_no_sea_temperature(data_dir):
    filled = msss.fill(data_dir / "cf/reduced.nc", "sst", random_state=0).filled
    assert filled.sel(lat=38, lon=262, method="nearest").isnull()
    assert filled.sel(lat=30, lon=320, method="nearest").notnull()
