"""`read`: any inputs to one list of located, filtered observations."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import xarray as xr

from msss.data.bounds import natural_bounds
from msss.data.counts import FILTERS, FilterCounts
from msss.data.observations import VIEW_ZENITH
from msss.data.sources import SOURCE
from msss.data.times import SAME_MOMENT_SECONDS, TimeLike, Times, from_seconds
from msss.geo import view_zenith
from msss.io.inputs import Data, open_inputs
from msss.io.opening.sources import described
from msss.io.options import Ancillary, ReadOptions
from msss.io.remote.recent import reusing_files
from msss.io.timeline import STEP_NAME
from msss.runtime.chunks import Chunks


@reusing_files()
def read(
    paths: Data,
    variable: str | None = None,
    *,
    region: object = None,
    keep: Mapping[str, float | None] | None = None,
    quality: str | Sequence[str | int] = "usable",
    time: TimeLike | None = None,
    level: float | str | Mapping[str, float] | None = None,
    group: str | None = None,
    crs: object = None,
    covariates: Iterable[Ancillary] = (),
    error: Ancillary | None = None,
    mask: Ancillary | None = None,
    source: str | bool = True,
    missing: Sequence[float | str] | float | str = (),
    where: Mapping[str, object] | Sequence[str] | str | None = None,
    time_from_name: str | None = None,
    chunks: int | None = None,
    window_minutes: float | None = None,
) -> xr.Dataset:
    """Read a field from one or more inputs as a list of observations.

    Parameters
    ----------
    paths : path, glob, URL, xarray object, DataFrame or a list of them
        NetCDF files (GOES ABI level 2, GOES Surface Albedo or CF), GeoTIFFs, or tables. A path
        may end in ":VARIABLE". Values are converted to the first input's units.
    variable : str, optional
        The variable or column; needed where an input has several.
    region : str, path or sequence, optional
        "conus", "land", "ocean", ``[west, south, east, north]`` in degrees, or a file of polygons.
    keep : mapping, optional
        The least and greatest value to keep, as in ``{"max": 0.5}``.
    quality : str or list
        "usable", "best", "all", the names or values of the flags to keep, or a rule on any layer,
        column or sibling file, such as "SCL in 4,5,6".
    time : int, str or datetime, optional
        An index, or the start of a time in ISO form. The default is every time.
    level : float or mapping, optional
        A coordinate value along any other dimension, or ``{dimension: value}``.
    group : str, optional
        The NetCDF group of the variable. Coordinates are found in any group.
    crs : str, optional
        The reference system of the coordinates, where the input lacks one or has it wrong.
    covariates : list, optional
        Each is "view_zenith", "satellite" (an offset for each satellite), a variable or column,
        "FILE:VARIABLE", a mapping with the keys "file", "variable" and "name", or a DataArray.
    error : str, optional
        A variable of standard errors in the field's units, named as a covariate is.
    mask : str, optional
        A variable, named likewise. Pixels where it is zero or missing are left out.
    source : str or bool
        The column or attribute that names each value's source, as in `msss.Mapper`.
    missing : list, optional
        What means "no data", beyond what the input declares: numbers, ranges such as "250..255",
        and text in a table such as "M".
    where : mapping, optional
        The rows of a long table to read, as in ``{"element": "TMAX"}``. A list keeps any of its
        values.
    time_from_name : str, optional
        How the paths spell dates, as in "%Y_doy%j", where the customary spellings do not do. It
        replaces an input's own date.
    chunks : int, optional
        Pixels a block. If given, the result is backed by dask and never gathered: one pass counts
        the pixels, and each later computation reads its blocks again.
    window_minutes : float, optional
        Give the first one's time to all the steps within this of it. Inputs or rows that
        disagree at one place and time are refused, unless this is 1e9, which pools everything.

    Returns
    -------
    xarray.Dataset
        On the dimension ``obs``: ``lon`` (-180 to 180), ``lat``, ``value``, each covariate,
        ``error`` and, if the inputs have any, ``time``; for geostationary inputs also
        ``view_zenith`` and ``satellite_lon``, in degrees; and the number of each one's
        ``source``, if there are several. Attributes describe the field and give
        the count that each filter removed.
    """
    inputs = open_inputs(paths, ReadOptions.among(locals()), as_one=True)
    (date,), description = inputs.dates, inputs.description
    obs = date.read_as(chunks)
    obs.require(2, description)
    columns, counts = dict(obs.columns), obs.counts + inputs.undated
    seconds = columns.pop("time")
    if date.time:
        dtype = inputs.timeline.values().dtype if inputs.timeline.is_dated else float
        columns["time"] = Chunks.of(seconds).array(partial(_times, inputs.timeline), dtype)
    if "satellite_lon" in columns:
        places = Chunks.of(columns["lon"], columns["lat"], columns["satellite_lon"])
        columns[VIEW_ZENITH] = places.array(view_zenith, float)

    lower, upper = natural_bounds(description, obs) or (None, None)
    bounds = {"lower_bound": lower, "upper_bound": upper}
    attrs = description | {key: bound for key, bound in bounds.items() if bound is not None}
    last = date.until or date.time
    if "T" in date.time and inputs.timeline.nearest(last)[1] <= SAME_MOMENT_SECONDS:
        attrs["time"] = date.time
    attrs |= {
        "pixels": counts.pixels,
        **count_attributes(counts),
        "satellites": [*counts.satellites],
    }
    result = xr.Dataset({name: ("obs", column) for name, column in columns.items()}, attrs=attrs)
    if SOURCE in result:
        result = result.set_coords(SOURCE)
        result[SOURCE].attrs = described(obs.sources)
    units = dict.fromkeys(("lon", "satellite_lon"), "degrees_east")
    units |= dict.fromkeys(("value", "error"), description["units"])
    for name, unit in (units | {"lat": "degrees_north", VIEW_ZENITH: "degree"}).items():
        if name in result:
            result[name].attrs["units"] = unit
    if date.time and not inputs.timeline.is_dated:
        result["time"].attrs["long_name"] = STEP_NAME
    return result


def count_attributes(counts: FilterCounts) -> dict[str, int | str]:
    """Return the count that each filter removed, and any no-data codes, as attributes."""
    names = (
        name
        for name in FILTERS
        if name not in ("no_time", SOURCE, "overlap") or counts.removed[name]
    )
    codes = {"no_data_codes": ", ".join(counts.codes)} if counts.codes else {}
    return {**{f"removed_{name}": counts.removed[name] for name in names}, **codes}


def _times(template: Times, seconds: np.ndarray) -> np.ndarray:
    """Return seconds as the kind of time that a timeline has."""
    if not template.is_dated:
        return (seconds / 86_400).round(6)
    dtype, known = template.values().dtype, np.isfinite(seconds)
    times = np.full(len(seconds), None, dtype)
    if dtype.kind == "M":
        times[known] = seconds[known].astype("M8[s]")
    elif known.any():
        distinct, index = np.unique(seconds[known], return_inverse=True)
        dates = Times(from_seconds(distinct, template.calendar), template.calendar).values()
        times[known] = dates[index]
    return times
