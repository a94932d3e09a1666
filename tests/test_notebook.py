"""What a notebook uses: the xarray accessor, and how a Mapper shows itself."""

import subprocess
import sys

import pytest
import xarray as xr
from bs4 import BeautifulSoup

import msss


@pytest.fixture(scope="module")
def cube():
    return msss.synthetic.cube(3).isel(lon=slice(30), lat=slice(30))


@pytest.mark.parametrize(
    "imports", ["import xarray, msss", "import msss; assert 'xarray' not in loaded; import xarray"]
)
def test_the_accessor_comes_with_either_order_of_imports_and_loads_no_model(imports):
    checks = "xarray.DataArray().msss, xarray.Dataset().msss; assert 'numba' not in loaded"
    script = f"from sys import modules as loaded; {imports}; {checks}"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_accessor_gives_what_the_functions_do(cube):
    result = cube.msss.fill("temperature", random_state=0)
    xr.testing.assert_equal(result, msss.fill(cube.temperature, random_state=0))
    assert result.msss.plot(time=0).get_suptitle().startswith("SYNTHETIC DATA")
    assert cube.temperature[0].msss.validate(folds=1, random_state=0).index[0] == "msss"


def test_the_repr_is_short_whatever_the_arguments(cube):
    assert repr(msss.Mapper()) == "Mapper()"
    mapper = msss.Mapper(covariates=[cube.truth, "dem.nc:z"], mask=cube.truth[0], random_state=0)
    assert repr(mapper) == (
        "Mapper(covariates=[<DataArray 3 × 30 × 30>, 'dem.nc:z'], mask=<DataArray 30 × 30>, "
        "random_state=0)"
    )


def test_the_html_shows_the_fit_and_keeps_names_as_text(cube, tmp_path):
    mapper = msss.Mapper(random_state=7)
    assert "Not fitted" in mapper._repr_html_()
    mapper.fit(cube.temperature.assign_attrs(long_name="<b>Heat</b>")).save(tmp_path / "fit.nc")
    for shown in (mapper, msss.load(tmp_path / "fit.nc")):
        page = BeautifulSoup(shown._repr_mimebundle_()["text/html"], "html.parser")
        facts = {row.th.text: row.td.text for row in page.table("tr")}
        assert facts["Field"] == "<b>Heat</b> (K)"
        assert facts["Observations"] == f"{cube.temperature.count().item():,}"
        assert facts["Times"] == "3, from 2024-07-01 to 2024-07-03"
