import numpy as np
import pytest

from msss import InputError
from msss.pipeline.inspect import inspect_file
from tests.io.files import abi_file, lonlat_file


def test_places_flags_and_counts(tmp_path):
    path = abi_file(
        tmp_path / "a.nc",
        [[1, 2, np.nan, 4, 9]],
        np.arange(5) / 100,
        [0.0],
        flags=[[0, 1, 0, 0, 0]],
    )
    text = inspect_file(path, keep={"max": 5})
    for line in (
        "Geostationary",
        "longitude -75.2",
        "DQF is 0",
        "fair_qf: 1",
        "by missing: 1",
        "by quality: 1",
        "by keep: 1",
        "kept: 2",
        "1 to 4 K",
    ):
        assert line in text
    assert "kept: 0" in inspect_file(path, region="conus")


def test_an_open_choice_is_listed_and_a_wrong_one_refused(tmp_path):
    path = lonlat_file(
        tmp_path / "a.nc", [1.0, 2], lon=[179, 181], more={"w": ("lat lon", [[1, 2]], {})}
    )
    assert "Choose a variable from: v, w" in inspect_file(path)
    assert "longitude 179.00 to 181.00" in inspect_file(path, variable="w")
    with pytest.raises(InputError, match="Unknown variable"):
        inspect_file(path, variable="u")
