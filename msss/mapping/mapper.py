"""`msss.Mapper`, a fit on the Earth and through time, and `msss.load`."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from msss.errors import InputError, listing
from msss.geo.zones import get_zones
from msss.io.inputs import Data
from msss.io.options import ReadOptions
from msss.io.remote.recent import reusing_files
from msss.mapping import display, model_file
from msss.mapping.bands import jobs
from msss.mapping.bands.fitted import Fitted, FittedBands, first_of
from msss.mapping.options import READ_SETTINGS, Settings
from msss.model.estimator import MSSS
from msss.model.predictive import Predictive
from msss.predict.distribution import distribution
from msss.predict.field import FittedField
from msss.predict.options import FilePath, OutputOptions, PlacesLike, RandomState
from msss.predict.times import DurationLike, WantedTimes
from msss.runtime.progress import shown
from msss.runtime.seeds import generator


class SkippedDateWarning(UserWarning):
    """Some dates or files of a series could not be fitted, and the others were."""


class Mapper(Settings, BaseEstimator):
    """A field fitted in longitude, latitude and time, with all that is needed to predict it.

    It is a scikit-learn estimator: `get_params`, `set_params` and `sklearn.clone` work.

    Parameters
    ----------
    model : MSSS, optional
        An estimator whose arguments to use.
    covariates : list, optional
        Each is "view_zenith", "satellite", a variable or column, "FILE:VARIABLE" or a DataArray.
        One that varies in time is matched by time.
    region : str, path, sequence, polygon or GeoDataFrame, optional
        As in `msss.read`. Places outside it are neither fitted nor predicted. Without a mask,
        a sea product stays on the sea and a land product on land, unless this is "all".
    mask : str or DataArray, optional
        The same for places where this is zero or missing. "observed" stands for the cells that
        hold a value on some date.
    barriers : "auto", True or False
        Whether the field stops at what the mask or the region leaves out, as the sea does at a
        peninsula. With "auto" it does if that predicts held-out values better.
    source : str or bool
        Each source has its own offset, noise and footprint. They are told apart by platform,
        product, pixel size and quality grade, or by a column such as "sensor". Give the name of
        any other column or attribute that tells them apart, or False to pool them at one level.
    reference : str, optional
        The source whose level the map has. The default is the first input's best grade.
    view_zenith : float or mapping, optional
        The angle to predict for, in degrees, or ``{"satellite": longitude}``. The default is the
        smallest among the satellites at each place.
    transform : {"log", "logit", "none"}, optional
        Fit on this scale, for a skewed or bounded field. By default, the default model fits a
        positive field with a wide range in logs, if that predicts held-out values better.
    bounds : (low, high) or "none", optional
        Limits on predictions; either may be None. The default is the quantity's natural ones.
    outliers : {"flag", "replace", "keep"}, optional
        Unless this is "keep", values that their neighbours and the other dates contradict are left
        out of the fit. With "replace", `msss.fill` also fills their places. The default is "flag".
    across_time : bool
        Whether the default model may borrow from other dates.
    random_state : int, optional
        If omitted, the model's own is used, or else a seed is drawn and recorded in `seed_`.

    Attributes
    ----------
    times_ : ndarray
        The dates, as numpy's or, in other calendars, cftime's. Empty if the data has none.
    model_ : MSSS
        The fitted estimator, where there is just one.
    models_ : list of MSSS
        That one or, for a date wider than a hemisphere, the band's and then each cap's.
    outliers_ : DataFrame
        The ``lon``, ``lat``, ``value`` and any ``time`` of each observation that was set aside.
    sources_ : DataFrame
        By source: the count ``n``, the mean ``offset`` from the reference with its ``offset_sd``,
        ``noise_sd``, ``footprint_km``, and whether it was ``used``. Offsets and noise are in the
        field's units, unless ``attrs["scale"]`` names a transform on which they fit better.
    covariate_slopes_ : DataFrame
        Each ``covariate``'s ``slope`` for features ``from_km`` ``to_km`` in size. Its ``part`` is
        "all" or, in a series, the "changes" or the "time mean".
    failures_ : dict
        For each date or file that could not be fitted, the reason.
    description_ : dict
        The field's names, units and sources.
    transform_ : {"log", "logit"} or None
        The transform in force, given or chosen.
    seed_ : int
    bands_ : list of str
        The bands' names, or none. With bands, the tables above gain a ``band``, and `model_`,
        `models_`, `description_` and `transform_` are dicts by band.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> stations = pd.DataFrame({"lon": rng.uniform(5, 15, 300), "lat": rng.uniform(44, 52, 300)})
    >>> stations["heat"] = np.sin(stations.lon) + rng.normal(0, 0.1, 300)
    >>> mapper = Mapper(random_state=0).fit(stations)
    >>> towns = mapper.predict(pd.DataFrame({"lon": [8.5, 11.6], "lat": [47.4, 48.1]}))
    """

    _fitted: Fitted | None = None

    @shown()
    @reusing_files()
    def fit(
        self, data: Data, variable: str | Sequence[str] | None = None, **reading: object
    ) -> Self:
        """Fit every date of the data. In a series, one that fails is left out with a warning.

        Parameters
        ----------
        data : path, glob, URL, xarray object, DataFrame or a list of them
            What `msss.read` takes, or what it returns.
        variable : str or list of str, optional
            As in `msss.fill`.
        **reading
            `keep`, `quality`, `where`, `time`, `time_from_name`, `level`, `group`, `crs`, `error`,
            `missing`, `chunks` and `window_minutes`, as in `msss.read`.
        """
        for name in reading.keys() & {*READ_SETTINGS}:
            raise InputError(f"{name} is an argument of Mapper, not of its fit method.")
        fit = jobs.fit_data(data, ReadOptions.of(variable, reading), self)
        self._fitted = None  # a fit that fails must not leave the earlier one behind
        self._fitted = fit()
        warn_of(self.failures_)
        return self

    @shown()
    @reusing_files()
    def update(self, data: Data, variable: str | None = None, **reading: object) -> Self:
        """Add new scenes, which borrow from the nearest fitted dates. The old inputs are not read.

        The old dates keep their maps. A scene that the mapper has already is passed over. One of
        another variable, unit or place is refused, and the mapper is then as it was.

        Parameters
        ----------
        data : path, glob, URL, xarray object, DataFrame or a list of them
        variable : str, optional
        **reading
            Options of `fit` to change: the default is to read as it did. Also `covariates` or a
            `mask` that vary in time, for dates that the mapper's do not reach.
        """
        self._fitted = jobs.with_scenes(self.field_, data, reading | {"variable": variable}, self)[
            0
        ]
        return self

    @reusing_files()
    def predict(
        self,
        places: PlacesLike | None = None,
        *,
        like: PlacesLike | None = None,
        spacing_km: float | None = None,
        time: WantedTimes | None = None,
        every: DurationLike | None = None,
        max_gap: DurationLike | None = None,
        interval: float = 0.95,
        below: float | None = None,
        above: float | None = None,
        draws: int | None = None,
        random_state: RandomState = None,
        out: FilePath | None = None,
        **reading: object,
    ) -> pd.DataFrame | xr.Dataset | None:
        """Predict at some places, on another's grid or on a new grid.

        Parameters
        ----------
        places : DataFrame or path, optional
            A table with ``lon`` and ``lat`` in degrees, any covariate that came from the data, and
            perhaps dates. Without dates, each row gets a series.
        like : DataArray, Dataset or path, optional
            A grid to predict on, which may also hold covariates.
        spacing_km : float, optional
            The cell size of a new grid, over the region or else the data.
        time : int, str, datetime or a list of them, optional
            The times to predict. The default is all those that were fitted.
        every, max_gap, interval
            As in `msss.fill`. With a list of times, `every` runs from the first to the last.
        below, above : float, optional
            Add ``probability_below`` or ``probability_above``: the chance that a new observation is
            under or over this value, in the field's units.
        draws : int, optional
            Add so many ``draws`` of new observations, joint over places and times. `sample` gives
            them without noise.
        random_state : int, optional
            The seed of the draws. The default is the fit's.
        out : path, optional
            Stream the result to this file, and return None.
        **reading
            `variable`, `group` and `crs` of the places, as in `msss.read`; a `region` in place of
            the mapper's own; and `crop`, to end a grid at the region.

        Returns
        -------
        DataFrame or xarray.Dataset
            The table's rows, or the grid, with ``mean``, ``sd``, ``lower`` and ``upper`` (for a
            new observation) and ``sd_field`` (without noise). They are NaN outside the region or
            the mask, beyond every satellite's horizon and where a covariate is missing.
        """
        options = OutputOptions.among(locals() | {"draw_seed": random_state})
        return jobs.predict_at(self.field_, places, options, time, reading).result

    @reusing_files()
    def zonal(
        self,
        zones: object,
        *,
        like: PlacesLike | None = None,
        spacing_km: float | None = None,
        time: WantedTimes | None = None,
        every: DurationLike | None = None,
        max_gap: DurationLike | None = None,
        interval: float = 0.95,
        below: float | None = None,
        above: float | None = None,
        random_state: RandomState = None,
        out: FilePath | None = None,
        **reading: object,
    ) -> pd.DataFrame:
        """Return the field's mean over each zone, weighted by area, with its uncertainty.

        Parameters
        ----------
        zones : str, path, list, mapping or GeoDataFrame
            "us-states" or "countries"; some of their names; a GeoJSON file or its content, a
            shapefile, a GeoPackage or a GeoDataFrame, in any CRS; or a mapping from names to
            shapely polygons in degrees.
        like, spacing_km
            The grid whose cells are averaged, as in `predict`. The default is a new one, about as
            fine as the data.
        time, every, max_gap, interval, random_state, **reading
            As in `predict`.
        below, above : float, optional
            Add the probability that the zone's mean is under or over this value.
        out : path, optional
            Also write the table to this CSV or Parquet file.

        Returns
        -------
        DataFrame
            A row for each ``zone`` and, in a series, ``time``: ``mean``, ``sd``, ``lower`` and
            ``upper``. They are for the zone's ``covered_share`` that can be predicted, of
            which the ``observed_share`` held data.
        """
        options = OutputOptions.among(locals() | {"draw_seed": random_state})
        return jobs.average_over(self.field_, get_zones(zones), options, time, reading).result

    @reusing_files()
    def predict_distribution(
        self, places: PlacesLike, time: WantedTimes | None = None, **reading: object
    ) -> Predictive | dict[str, Predictive]:
        """Return the distribution of a new observation at each row of a table, at one time.

        After a fit to tracks, each row may have a time of its own instead.
        It has ``mean``, ``sd``, ``interval(level)``, ``quantile(p)``, ``cdf(y)`` and ``crps(y)``.
        Several bands give a dict of them.
        """
        target = first_of(self.field_).target(places, OutputOptions(), time, reading)
        return jobs.for_each(self.field_, lambda field: distribution(field, target))

    @shown()
    @reusing_files()
    def sample(
        self,
        places: PlacesLike | None = None,
        n_samples: int = 1,
        random_state: RandomState = None,
        *,
        like: PlacesLike | None = None,
        spacing_km: float | None = None,
        time: WantedTimes | None = None,
        every: DurationLike | None = None,
        **reading: object,
    ) -> np.ndarray | xr.DataArray:
        """Return joint draws of the field, without noise, at places given as to `predict`.

        Returns
        -------
        ndarray or xarray.DataArray
            For a table, a row for each row that `predict` gives and a column for each draw. For a
            grid, its dimensions and then ``draw``. Several bands add a first dimension.
        """
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise InputError(f"n_samples is {n_samples!r}. Give a whole number from 1 up.")
        target = first_of(self.field_).target(places, OutputOptions.among(locals()), time, reading)
        return jobs.sample_bands(self.field_, target, int(n_samples), generator(random_state))

    def save(self, path: FilePath) -> None:
        """Write the fitted mapper to a NetCDF file that `msss.load` opens."""
        model_file.save(self, self.field_, path)

    @property
    def field_(self) -> Fitted:
        """The fit, with all that is needed to map it."""
        if self._fitted is None:
            raise NotFittedError("This Mapper is not fitted yet. Call its fit method first.")
        return self._fitted

    @property
    def bands_(self) -> list[str]:
        """The bands' names."""
        return self.field_.bands.names if isinstance(self.field_, FittedBands) else []

    @property
    def description_(self) -> dict[str, Any]:
        """The field's names, units and sources."""
        return jobs.for_each(self.field_, lambda field: field.description)

    @property
    def covariate_slopes_(self) -> pd.DataFrame:
        """The covariates' slopes by scale."""
        return jobs.table_of(self.field_, lambda field: field.covariate_slopes)

    @property
    def failures_(self) -> dict[str, str]:
        """For each date or file that could not be fitted, the reason."""
        return self.field_.failures

    @property
    def transform_(self) -> str | dict[str, str | None] | None:
        """The transform in force, given or chosen."""
        return jobs.for_each(self.field_, lambda field: field.fit.settings.transform)

    @property
    def sources_(self) -> pd.DataFrame:
        """Each source's count, offset, noise and footprint."""
        return jobs.table_of(self.field_, lambda field: field.sources)

    @property
    def seed_(self) -> int:
        """The seed of the fits."""
        return first_of(self.field_).seed

    @property
    def times_(self) -> np.ndarray:
        """The dates."""
        return first_of(self.field_).dates

    @property
    def outliers_(self) -> pd.DataFrame:
        """The observations that were set aside."""
        return jobs.table_of(self.field_, lambda field: field.outliers)

    @property
    def models_(self) -> list[MSSS] | dict[str, list[MSSS]]:
        """The fitted estimator of each chart, where there is just one date."""
        return jobs.for_each(self.field_, lambda field: field.fit.models)

    @property
    def model_(self) -> MSSS | dict[str, MSSS]:
        """The fitted estimator, where there is just one."""
        return jobs.for_each(self.field_, _only_model)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self, self._fitted)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}


def _only_model(field: FittedField) -> MSSS:
    model, *others = field.fit.models
    if others:
        raise AttributeError("This mapper has a model for each chart of the globe: models_.")
    return model


def load(path: FilePath) -> Mapper | MSSS:
    """Open a saved model, from this or any earlier release.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Mapper or MSSS
        Fitted, and giving the predictions of the model that was saved. A file from `MSSS.save`
        gives an `MSSS`; one from `Mapper.save`, `msss fill` or `msss run` gives a `Mapper`.
    """
    if isinstance(saved := model_file.read(path), MSSS):
        return saved
    settings, fitted = saved
    mapper = Mapper.among(vars(settings))
    mapper._fitted = fitted
    return mapper


def warn_of(failures: Mapping[str, str]) -> None:
    """Warn of the dates and files of a series that failed."""
    if failures:
        name, reason = next(iter(failures.items()))
        message = f"{len(failures):,} left out ({listing([*failures], 6)}). {name}: {reason}"
        warnings.warn(message, SkippedDateWarning, stacklevel=5)
