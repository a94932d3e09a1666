"""Each row's identity, time and source. All data here are synthetic."""

import numpy as np
import pandas as pd
import pytest

from msss.data.observations import pixels_of
from msss.data.times import to_seconds
from tests.io.files import inputs_of

TIMES = ["2020-01-01T00:00:00", "2020-01-01T00:10:00", "2020-01-01T00:20:00"]


def tables():
    """The first has a missing value and one with no height. The second has two times."""
    places = {"lon": [1.0, 2, 3, 4], "lat": [5.0, 7, 6, 8]}
    first = pd.DataFrame(places | {"v": [10, np.nan, 12, 13], "height": [1, 2, np.nan, 4]})
    second = pd.DataFrame(places | {"v": [20.0, 21, 22, 23], "height": 1.0})
    return [first.assign(time=TIMES[0]), second.assign(lon=second.lon + 9, time=TIMES[1:] * 2)]


@pytest.mark.parametrize("chunks", [None, 3])
def test_a_row_knows_its_pixel_time_and_source_through_a_filter(chunks):
    inputs = inputs_of(tables(), "v", covariates=["height"], window_minutes=60, chunks=chunks)
    (date,) = inputs.dates
    obs = date.read()
    assert obs.is_lazy == bool(chunks)
    kept = obs.take(obs.columns["value"] != 21)
    rows = np.asarray(kept.row)
    assert [pixels_of(rows, scene).tolist() for scene in (0, 1)] == [[0, 3], [0, 2, 3]]
    np.testing.assert_array_equal(kept.time, to_seconds(TIMES)[[0, 0, 1, 1, 2]])
    np.testing.assert_array_equal(date.valid_pixels(kept, 0), [[0, 2, 3], [10, 12, 13]])
    np.testing.assert_array_equal(date.valid_pixels(kept, 1)[1], [20, 21, 22, 23])
    listed, table = kept.listed(np.array([3]))
    assert (listed.tolist(), table.ravel().tolist()) == ([rows[3]], [12, 6, 22])


def test_the_rows_of_one_time_take_it_from_their_scene():
    obs = inputs_of(tables()[0], "v").dates[0].read()
    assert "time" not in obs.columns
    np.testing.assert_array_equal(obs.time, to_seconds(TIMES[:1] * 3))
