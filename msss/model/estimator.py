"""The multi-scale shotgun stochastic search as a scikit-learn regressor."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from msss.errors import InputError
from msss.kernels.lattice import split_keys
from msss.kernels.student_t import NORMAL_MARGIN
from msss.kernels.walls import Walls
from msss.model import fitting, stored
from msss.model.arguments import ModelSettings
from msss.model.predictive import Predictive
from msss.model.scale import Scale
from msss.model.selected_tree import PendingSearch
from msss.model.training import as_tables
from msss.priors import GPrior, ModelPrior
from msss.runtime import parallel, seeds
from msss.runtime.chunks import Column, is_dask
from msss.runtime.progress import shown
from msss.runtime.records import Record, write_records
from msss.runtime.validation import Regressor, refuse_masked, validated
from msss.shrinkage.field import SplineField
from msss.shrinkage.geometry import angle_and_ratio
from msss.trees.fitting import MAX_KNOTS, Tree

MAX_COVARIATES = 200
MAX_DRAWN_VALUES = 10**9
_POINTS_AT_ONCE = 1 << 22
# Beyond this many root cells from the domain, cell indices would overflow.
_FARTHEST = 1e9
_EFFECTS = "mean", "sd", "lower", "upper"


class MSSS(Regressor, BaseEstimator):
    """Multi-resolution kernel regression in one or two dimensions, with uncertainty.

    The first columns of X are planar coordinates, both in the same unit, and any others are
    covariates with linear effects. Project longitude and latitude first if the domain is large.

    Parameters
    ----------
    unselected : {"shrink", "zero"}
        "zero" is the published model, which keeps only the knots that the tree search selects.
        "shrink" keeps a spline at every knot, down to the data's spacing, with estimated prior
        variances. Its tree only describes the field.
    g_prior : str, dict or GPrior
        The prior on the selected knots' coefficients; see `msss.priors.get`.
    split_prior : str, pair, float or ModelPrior
        The prior on trees: "fontana-sanso", or (a, b) of a Beta prior on the chance of a child.
        See `msss.priors.get_model_prior`.
    coefficients : {"posterior", "least-squares"}
        What "zero" predicts with.
    roots : int, optional
        Root cells along the longer side. The default is 10 for "zero", and 3 to 5 for "shrink".
    kernel : {"bezier", "wendland"}
        That of the tree, as `nu` and `width` shape it.
    nu : float, optional
        The kernel's exponent. The default is 1 for Bézier kernels under "zero", and otherwise 2.
    width : float
        The kernel's radius, in sides of its own cell.
    n_dims : {1, 2}, optional
        How many leading columns of X are coordinates. The default is up to 2.
    max_iter : int, optional
        A cap on the search's iterations.
    n_models : int
        How many of the best trees are averaged.
    max_depth : int, optional
        A cap on the number of levels, roots included.
    target_transform : {"log", "logit", "none"}, optional
        Fit on this scale. Predictions come back on the original one. If it is omitted, there is
        none here, but a `msss.Mapper` may choose "log".
    bounds : (low, high), optional
        In the units of y; either may be None. Means and intervals stay within them. They also
        anchor a transform: log(y - low) and logit((y - low) / (high - low)), by default 0 and 1.
        "shrink" takes values on a bound as censored, and closes an open side on which they pile up.
        (None, None) keeps both sides open.
    outliers : {"flag", "replace", "keep"}
        Unless this is "keep", "shrink" leaves values that their neighbours contradict out of the
        fit. The first two differ only in `msss.fill`.
    random_state : int, numpy Generator or RandomState, optional
        Seeds the search. If omitted, a seed is drawn and recorded in `seed_`.

    Attributes
    ----------
    n_knots_, depth_, n_iter_, converged_, knots_, trace_
        The selected tree and its search. "shrink" does not need them, and searches when one is
        first read.
    covariate_effects_ : structured ndarray
        The ``mean``, ``sd`` and 95% ``lower`` and ``upper`` of each covariate's slope, in units of
        y (transformed, if it is) per unit of the covariate.
    noise_sd_ : float
        The median sd of observation noise, in units of y (transformed, if it is).
    anisotropy_ : (float, float)
        The direction of least change, in degrees anticlockwise from the x axis, and how many times
        farther correlation reaches along it than across.
    outliers_ : ndarray of int
        The rows of X that were left out.
    bounds_ : (float or None, float or None)
        The bounds in force, given or found.
    seed_ : int
    metadata_ : dict
        Notes that are saved with the model. They must fit in JSON.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(0, 10, (2000, 2))
    >>> y = np.sin(X[:, 0]) * X[:, 1] + rng.normal(size=2000)
    >>> mean, sd = MSSS(random_state=0).fit(X, y).predict([[5.0, 5.0]], return_std=True)
    """

    def __init__(
        self,
        *,
        unselected: str = "shrink",
        g_prior: str | dict | GPrior = "fontana-sanso",
        split_prior: str | float | Sequence | dict | ModelPrior = "fontana-sanso",
        coefficients: str = "posterior",
        roots: int | None = None,
        kernel: str = "bezier",
        nu: float | None = None,
        width: float = 1.5,
        n_dims: int | None = None,
        max_iter: int | None = None,
        n_models: int = 100,
        max_depth: int | None = None,
        target_transform: str | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        outliers: str = "flag",
        random_state: seeds.RandomState = None,
    ) -> None:
        self.unselected = unselected
        self.g_prior = g_prior
        self.split_prior = split_prior
        self.coefficients = coefficients
        self.roots = roots
        self.kernel = kernel
        self.nu = nu
        self.width = width
        self.n_dims = n_dims
        self.max_iter = max_iter
        self.n_models = n_models
        self.max_depth = max_depth
        self.target_transform = target_transform
        self.bounds = bounds
        self.outliers = outliers
        self.random_state = random_state

    @property
    def n_knots_(self) -> float:
        """The selected tree's posterior mean size, roots counted."""
        return float(self._tree().probability.sum())

    @property
    def depth_(self) -> float:
        """The selected tree's posterior mean number of levels, roots counted."""
        return self._tree().depth

    @property
    def trace_(self) -> np.ndarray:
        """The ``log_posterior`` and ``n_knots`` of the current tree after each iteration."""
        return self._tree().trace

    @property
    def n_iter_(self) -> int:
        """The number of the search's iterations."""
        return len(self.trace_)

    @property
    def converged_(self) -> bool:
        """False if the search stopped at `max_iter` or at the limit on knots."""
        return self._tree().converged

    @property
    def knots_(self) -> np.ndarray:
        """The ``level`` (roots are 1), ``x``, ``y`` and ``probability`` of the selected knots."""
        tree, lattice = self._tree(), self._fit.field.lattice
        level, column, row = split_keys(tree.keys)
        centres = np.zeros((2, len(level)))
        centres[: lattice.n_dims] = lattice.coordinates(lattice.discs(level, column, row)).T
        return stored.structured(
            level=level + 1, x=centres[0], y=centres[1], probability=tree.probability
        )

    def check_arguments(self) -> None:
        """Raise `InputError` for a mistake in the arguments, without waiting for data."""
        self._settings()

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        covariate_names: Sequence[str] | None = None,
        like: "MSSS | None" = None,
        scale: Scale | None = None,
        walls: Walls | None = None,
        progress: Callable[[str], object] | None = None,
    ) -> "MSSS":
        """Fit the model.

        Parameters
        ----------
        X : array, data frame or dask array of shape (n, n_features)
            Coordinates, then covariates. Dask chunks are never gathered in one process.
        y : array or dask array of shape (n,)
        sample_weight : array or dask array of shape (n,), optional
            Relative precisions, 1 / error², with errors on the scale of y (not of its transform)
            and in any unit. Rows of weight 0 are left out.
        covariate_names : sequence of str, optional
            For error messages. The default is the data frame's column names.
        like : MSSS, optional
            A default model fitted to a similar field in the same coordinates, such as another
            date. Its cell size, anisotropy and variances start this fit, and no tree is searched.
        scale : Scale, optional
            The `scale_for` a data set of which this is a part, so that the parts' fits agree on it.
        walls : Walls, optional
            Segments in the plane of X that the default model's field does not cross. `msss.Mapper`
            makes them from a mask or a region.
        progress : callable, optional
            Called with the name of the current stage after each step. By default a long fit shows
            a bar on a terminal or in a notebook.
        """
        settings = self._settings()
        table, values, weights = self._check_training(X, y, sample_weight)
        n_features = table.shape[1]
        n_dims = self.n_dims or min(n_features, 2)
        if not 0 <= n_features - n_dims <= MAX_COVARIATES:
            raise InputError(
                f"X has {n_features} feature(s). It needs {n_dims} for coordinates, "
                f"followed by at most {MAX_COVARIATES} covariates."
            )
        columns = getattr(self, "feature_names_in_", [f"column {i}" for i in range(n_features)])
        names = list(columns[n_dims:] if covariate_names is None else covariate_names)
        if len(names) != n_features - n_dims:
            raise InputError(f"X has {n_features - n_dims} covariates, but the names are {names}.")
        if walls and not (settings.shrink and n_dims == 2):
            raise InputError("Only the default model, in two dimensions, can follow walls.")
        seed = seeds.as_seed(self.random_state)
        data = as_tables(table, values, weights), weights is not None
        with parallel.one_blas_thread(), shown(progress):
            fit = fitting.fit(
                *data, settings, n_dims, names, seed, like._fit if like else None, scale, walls
            )
        self._adopt(fit, _effects(fit, len(names)), seed, metadata={})
        if not settings.shrink and self.trace_["n_knots"].max(initial=0) >= MAX_KNOTS:
            message = f"The tree search stopped at its limit of {MAX_KNOTS:,} knots."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def scale_for(self, X: Column, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Scale:
        """Return the transform and bounds that a fit to these arrays would settle on."""
        settings, n_dims = self._settings(), min(X.shape[1], 2)
        return fitting.scale_of(as_tables(X, y, sample_weight), settings, self.n_dims or n_dims)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the mean and, with `return_std`, the sd of a new observation, in units of y."""
        check_is_fitted(self)
        if return_std or self._fit.scale.mean_needs_variance:
            predictive = self.predict_distribution(X)
            return (predictive.mean, predictive.sd) if return_std else predictive.mean
        X, baseline = self._check_new(X), self._fit.baseline
        out = np.empty(len(X))
        for rows, places, columns in self._batches(X):
            out[rows] = (
                self._fit.field.mean(places, columns) * baseline.unit + baseline.fit @ columns
            )
        return self._fit.scale.held_in(out)

    def predict_distribution(
        self, X: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Predictive:
        """Return the distribution of a new observation at each row of X, anywhere.

        Parameters
        ----------
        X : array of shape (n, n_features)
        sample_weight : array of shape (n,), optional
            The new observations' precisions, in the unit used to fit. The default is the
            geometric mean of the training weights.
        """
        X, fit = self._check_new(X), self._fit
        baseline, out = fit.baseline, np.empty((3, len(X)))
        for rows, places, columns in self._batches(X):
            out[:, rows] = fit.field.moments(places, columns)
            out[0, rows] = out[0, rows] * baseline.unit + baseline.fit @ columns
        out[1:] = out[1:].clip(0) * baseline.unit**2
        weights: np.ndarray | float = baseline.typical_weight
        if sample_weight is not None:
            weights = _weights(sample_weight, X) * fit.scale.slope(out[0]) ** 2
            if np.any(weights <= 0):
                raise InputError("To predict, sample_weight must be above zero. It is 1 / error².")
        noise = out[2] * baseline.weight_unit / weights
        return Predictive(fit.scale, out[0], out[1], noise, fit.field.t_df)

    def sample(
        self, X: ArrayLike, n_samples: int = 1, random_state: seeds.RandomState = None
    ) -> np.ndarray:
        """Return joint posterior draws of the field, without observation noise.

        Parameters
        ----------
        X : array of shape (n, n_features)
        n_samples : int
        random_state : int, numpy Generator or RandomState, optional

        Returns
        -------
        ndarray of shape (n, n_samples)
            In units of y. The mean of each column over a region is one draw of the regional mean.
        """
        draws = self.latent_sample(X, n_samples, random_state)
        return self._fit.scale.inverse(draws)

    def latent_sample(
        self, X: ArrayLike, n_samples: int = 1, random_state: seeds.RandomState = None
    ) -> np.ndarray:
        """Return the draws of `sample` on the model's scale, before any transform or bound."""
        X, fit = self._check_new(X), self._fit
        most = MAX_DRAWN_VALUES // max(len(X), 10_000)
        if not isinstance(n_samples, Integral) or not 1 <= n_samples <= most:
            raise InputError(
                f"n_samples={n_samples!r} is not usable: {len(X):,} points allow 1 to {most:,}."
            )
        columns, rng = fit.baseline.columns(X), seeds.generator(random_state)
        with parallel.one_blas_thread(), shown():
            draws = fit.field.draws(self._places(X), columns, int(n_samples), rng)
        return draws * fit.baseline.unit + (fit.baseline.fit @ columns)[:, None]

    def depth_at(self, X: ArrayLike) -> np.ndarray:
        """Return how many levels the selected tree uses at each row of X; 1 means roots alone."""
        places = self._places(self._check_new(X))
        return self._fit.tree.depth_at(self._fit.field.lattice, places)

    def save(self, path: str | os.PathLike) -> None:
        """Write the fitted model to a NetCDF file that `msss.load` opens."""
        check_is_fitted(self)
        write_records(path, [("model", self.to_record())], bool(self.metadata_.get("synthetic")))

    def to_record(self) -> Record:
        """Return all that the fitted model holds, under the keys of the model file."""
        effects, names = self.covariate_effects_, getattr(self, "feature_names_in_", [])
        return stored.to_record(self._fit) | {
            "arguments": self.plain_arguments(),
            "seed": self.seed_,
            **stored.plain({"metadata": self.metadata_, "feature_names": names}),
            "effects": {name: effects[name] for name in _EFFECTS},
        }

    @classmethod
    def from_record(cls, record: Record) -> "MSSS":
        """Return the fitted model of `to_record`."""
        model, seed = cls.from_arguments(record["arguments"]), record["seed"]
        fit = stored.from_record(record, PendingSearch(model._settings(), seed))
        model.n_features_in_ = len(fit.baseline.centre)
        if record["feature_names"]:
            model.feature_names_in_ = np.array(record["feature_names"], object)
        effects = stored.structured(**{name: record["effects"][name] for name in _EFFECTS})
        model._adopt(fit, effects, seed, record["metadata"])
        return model

    def slope_covariance(self) -> np.ndarray:
        """Return the covariance of a default model's `covariate_effects_`."""
        if not isinstance(self._fit.field, SplineField):  # the covariates left nothing to fit
            return np.diag(self.covariate_effects_["sd"] ** 2)
        covariance = self._fit.field.covariance
        factors = self.covariate_effects_["sd"] / np.sqrt(covariance.diagonal())
        return covariance * np.outer(factors, factors)

    def plain_arguments(self) -> Record:
        """Return the arguments, of a model fitted or not, as plain values."""
        arguments = self.get_params(deep=False)
        for name in ("g_prior", "split_prior"):
            if isinstance(arguments[name], GPrior | ModelPrior):
                arguments[name] = arguments[name].spec()
        if isinstance(self.random_state, np.random.Generator | np.random.RandomState):
            arguments["random_state"] = getattr(self, "seed_", None)
        return stored.plain(arguments)

    @classmethod
    def from_arguments(cls, arguments: Record) -> "MSSS":
        """Return an unfitted model with the arguments of `plain_arguments`."""
        pairs: Record = {
            name: tuple(value) for name, value in arguments.items() if isinstance(value, list)
        }
        return cls(**arguments | pairs)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def _settings(self) -> ModelSettings:
        return ModelSettings.of(self.get_params(deep=False))

    def _tree(self) -> Tree:
        check_is_fitted(self)
        return self._fit.tree

    def _check_training(self, X: Any, y: ArrayLike, weights: ArrayLike | None) -> tuple:
        # A fit that fails must not leave the earlier one behind under the new column names.
        self.__dict__.pop("_fit", None)
        if not is_dask(X):
            X, y = validated(self, X, y, y_numeric=True)
            return X, y, None if weights is None else _weights(weights, X)
        if X.ndim != 2 or np.isnan(X.shape[1]) or y is None:
            raise InputError(f"X must have shape (n, n_features), not {X.shape}, and y is needed.")
        refuse_masked(y=y, sample_weight=weights)
        validate_data(self, X, skip_check_array=True)
        self.n_features_in_ = X.shape[1]
        return X, y, weights

    def _check_new(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validated(self, X, reset=False, ensure_min_samples=0)

    def _batches(self, X: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield some rows at a time, with their places and fixed columns."""
        with parallel.one_blas_thread(), shown():
            for start in range(0, len(X), _POINTS_AT_ONCE):
                rows = slice(start, start + _POINTS_AT_ONCE)
                yield rows, self._places(X[rows]), self._fit.baseline.columns(X[rows])

    def _places(self, X: np.ndarray) -> np.ndarray:
        return self._fit.field.lattice.locate(X).clip(-_FARTHEST, _FARTHEST)

    def _adopt(
        self, fit: fitting.PlanarFit, effects: np.ndarray, seed: int, metadata: dict
    ) -> None:
        """Set the fitted attributes, after a fit or from a file."""
        lattice, baseline = fit.field.lattice, fit.baseline
        self._fit, self.covariate_effects_ = fit, effects
        self.seed_, self.metadata_ = seed, metadata
        self.outliers_, self.bounds_ = fit.outliers, fit.scale.bounds
        self.anisotropy_ = angle_and_ratio(lattice.matrix)
        noise = fit.field.typical_noise * baseline.weight_unit / baseline.typical_weight
        self.noise_sd_ = float(np.sqrt(noise) * baseline.unit)


def _effects(fit: fitting.PlanarFit, count: int) -> np.ndarray:
    baseline = fit.baseline
    mean, variance = fit.field.fixed_effects() if count else np.zeros((2, len(baseline.fit)))
    fitted, last = baseline.fit[len(baseline.fit) - count :], slice(len(mean) - count, None)
    per_unit = np.diag(baseline.basis[::-1, ::-1])[:count][::-1]
    mean = (fitted + baseline.unit * mean[last]) * per_unit
    sd = baseline.unit * np.sqrt(variance[last].clip(0)) * per_unit
    margin = NORMAL_MARGIN * sd
    return stored.structured(mean=mean, sd=sd, lower=mean - margin, upper=mean + margin)


def _weights(given: ArrayLike, X: np.ndarray) -> np.ndarray:
    refuse_masked(sample_weight=given)
    try:
        weights = check_array(given, ensure_2d=False, dtype=np.float64, ensure_min_samples=0)
    except ValueError as error:
        raise InputError(f"sample_weight is not usable: {error}") from None
    if weights.shape != (len(X),):
        raise InputError(f"sample_weight has shape {weights.shape}, but X has {len(X)} rows.")
    return weights
