"""What every prior on g offers, and the three ways of computing it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln

from msss.errors import InputError
from msss.priors import integral
from msss.priors.options import Named
from msss.priors.special import log_rising_each
from msss.runtime.seeds import generator

# Far beyond any ratio of two float64 sums of squares that is not rounding error.
MAX_LOG_S = 400.0
_ROUNDING = 1e-6

#: One number for all models, or one for each.
PerModel = float | np.ndarray
Parameters = tuple[PerModel, PerModel, PerModel, PerModel]


class Models(NamedTuple):
    """Models of one data set. `p` and `log_s` are vectors."""

    n: float
    q: float
    p: np.ndarray
    log_s: np.ndarray
    m: PerModel

    @property
    def benchmark(self) -> np.ndarray:
        """G = max(n, m²)."""
        return np.maximum(self.n, self.m**2)


class GPrior(Named, ABC):
    """A prior on g in y = Xα + Kβ + ε, with β ~ N(0, gσ²(K'K)⁻¹) and K orthogonal to X.

    The methods share these keywords. `p` and `log_s` broadcast, one element a model.

    Parameters
    ----------
    n : int
        Rows.
    q : int
        Columns of X, which every model holds, the intercept among them.
    p : array_like
        Columns of K.
    log_s : array_like
        log(RSS0 / RSS) = -log(1 - R²), where RSS0 is the residual sum of squares on X alone.
    m : int, optional
        Candidate columns. The default, for unbounded candidates, is `p`.
    """

    contains_model_prior: ClassVar[bool] = False

    def log_bayes_factor(
        self, *, n: int, q: int, p: ArrayLike, log_s: ArrayLike, m: int | None = None
    ) -> np.ndarray:
        """Return the log Bayes factor against X alone: -inf past `max_columns`."""

        def compute(models: Models) -> np.ndarray:
            return np.where(models.p == 0, 0.0, self._log_bayes_factor(models))

        return self._over_models(compute, -np.inf, 0.0, n, q, p, log_s, m)[()]

    def u_moments(
        self, *, n: int, q: int, p: ArrayLike, log_s: ArrayLike, m: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return E[u|y] and E[u²|y] for u = 1/(1+g). Both are 1 past `max_columns`."""
        first, second = self._over_models(self._u_moments, 1.0, 1.0, n, q, p, log_s, m)
        return first, second

    def shrinkage(
        self, *, n: int, q: int, p: ArrayLike, log_s: ArrayLike, m: int | None = None
    ) -> np.ndarray:
        """Return E[g/(1+g)|y], the factor from least-squares coefficients to posterior means."""
        return 1 - self.u_moments(n=n, q=q, p=p, log_s=log_s, m=m)[0]

    def sample_g(
        self,
        *,
        n: int,
        q: int,
        p: ArrayLike,
        log_s: ArrayLike,
        m: int | None = None,
        size: int = 1,
        random_state: int | np.random.Generator | None = None,
    ) -> np.ndarray:
        """Return independent posterior draws of g, with `size` before the models' shape."""
        rng = generator(random_state)
        return self._over_models(
            lambda models: self._sample_g(models, size, rng), 0.0, 0.0, n, q, p, log_s, m
        )

    def max_columns(self, *, n: int, q: int) -> int:
        """Return the largest p to which the prior gives any probability."""
        return max(0, math.ceil(min(n - q, self._column_bound(n, q))) - 1)

    def check_search(self, *, n: int, q: int) -> None:
        """Raise `InputError` if the prior cannot rank models of n rows and q fixed columns."""
        self.max_columns(n=n, q=q)

    def degrees_of_freedom(self, *, n: float, q: float) -> float:
        """Return twice the shape of the inverse-gamma posterior of σ² given g."""
        return n - q

    def intercept_g(self, *, n: float) -> float:
        """Return the g of the intercept's own prior, which is infinite where that is flat."""
        return math.inf

    def _column_bound(self, n: float, q: float) -> float:
        """Return the number that p must stay below."""
        return math.inf

    @abstractmethod
    def _log_bayes_factor(self, models: Models) -> np.ndarray: ...

    @abstractmethod
    def _u_moments(self, models: Models) -> np.ndarray: ...

    @abstractmethod
    def _sample_g(self, models: Models, size: int, rng: np.random.Generator) -> np.ndarray: ...

    def _over_models(
        self,
        compute: Callable[[Models], np.ndarray],
        too_large: float,
        lone_null: float,
        n: int,
        q: int,
        p: ArrayLike,
        log_s: ArrayLike,
        m: int | None,
    ) -> np.ndarray:
        """Apply `compute`, whose last axis is the model, to the models that the prior allows.

        The others get `too_large`, or `lone_null` if p = 0 and the prior allows no column at all.
        """
        p, log_s = np.asarray(p, dtype=float), np.asarray(log_s, dtype=float)
        if p.shape != log_s.shape:
            p, log_s = np.broadcast_arrays(p, log_s)
        shape, p, log_s = p.shape, p.ravel(), log_s.ravel()
        if not (n > 0 and q >= 0 and p.min(initial=0) >= 0):
            raise InputError(f"n must be positive, and q and p not negative; got {n=}, {q=}, {p=}.")
        limit = self.max_columns(n=n, q=q)
        allowed = p <= (limit or -1)
        everywhere = allowed.all()
        kept_p, kept_log_s = (p, log_s) if everywhere else (p[allowed], log_s[allowed])
        candidates = kept_p if m is None else float(m)
        values = compute(Models(float(n), float(q), kept_p, _checked(kept_log_s), candidates))
        if not everywhere:
            padded = np.empty((*values.shape[:-1], len(p)))
            padded[...] = np.where(p == 0, lone_null, too_large)
            padded[..., allowed] = values
            values = padded
        return values.reshape(values.shape[:-1] + shape)


def noise_moments(
    rss: np.ndarray, null_rss: float, u1: np.ndarray, u2: np.ndarray, df: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return E[σ²|y] and E[σ² g/(1+g)|y], from a prior's `u_moments` and `degrees_of_freedom`."""
    explained = null_rss - rss
    noise, shrunk_noise = rss + explained * u1, rss * (1 - u1) + explained * (u1 - u2)
    return noise / (df - 2), shrunk_noise / (df - 2)


def _checked(log_s: np.ndarray) -> np.ndarray:
    low, high = log_s.min(initial=0), log_s.max(initial=0)
    if not (low >= -_ROUNDING and high <= MAX_LOG_S):
        raise InputError(
            f"log_s = log(RSS0/RSS) must lie between 0 and {MAX_LOG_S:g}, not "
            f"{low if low < -_ROUNDING else high}. For a perfect fit, floor RSS at rounding error."
        )
    return log_s if low == 0 else np.maximum(log_s, 0)


class FixedG(GPrior):
    """A point mass at one g."""

    @abstractmethod
    def _g(self, models: Models) -> PerModel: ...

    def _log_bayes_factor(self, models: Models) -> np.ndarray:
        g, half_df = self._g(models), self.degrees_of_freedom(n=models.n, q=models.q) / 2
        log_fit = models.log_s - np.log1p(np.expm1(models.log_s) / (1 + g))
        return half_df * log_fit - models.p / 2 * np.log1p(g)

    def _u_moments(self, models: Models) -> np.ndarray:
        u = np.broadcast_to(1 / (1 + self._g(models)), models.p.shape)
        return np.stack([u, u * u])

    def _sample_g(self, models: Models, size: int, rng: np.random.Generator) -> np.ndarray:
        return np.full((size, len(models.p)), self._g(models))


class Mixture(GPrior):
    """A density on g from one of the families of `msss.priors.integral`."""

    _family: ClassVar[int] = integral.PEARSON

    @abstractmethod
    def _parameters(self, models: Models) -> Parameters:
        """Return a, b, the lower limit and the scale."""

    def _table(self, models: Models) -> np.ndarray:
        table = np.empty((len(models.p), 7))
        table[:, 0] = self.degrees_of_freedom(n=models.n, q=models.q) / 2
        table[:, 1] = models.p / 2
        table[:, 2] = np.expm1(models.log_s)
        table[:, 3], table[:, 4], table[:, 5], table[:, 6] = self._parameters(models)
        return table

    def _log_bayes_factor(self, models: Models) -> np.ndarray:
        table = self._table(models)
        return table[:, 0] * models.log_s + integral.integrate(self._family, table, 1e-6)[0]

    def _u_moments(self, models: Models) -> np.ndarray:
        return integral.integrate(self._family, self._table(models), 1e-8)[1:]

    def _sample_g(self, models: Models, size: int, rng: np.random.Generator) -> np.ndarray:
        levels = rng.random((len(models.p), size))
        return integral.quantiles(self._family, self._table(models), levels).T


class Conjugate(Mixture):
    """u ~ Beta(a, b) with a + b = (n-p-q)/2, so that g/S given y is BetaPrime(b, a + p/2)."""

    def posterior_mean_g(self, *, n: int, q: int, p: ArrayLike, log_s: ArrayLike) -> np.ndarray:
        """Return E[g|y], which is infinite unless a + p/2 > 1."""

        def compute(models: Models) -> np.ndarray:
            b, shape = self._posterior_shapes(models)
            with np.errstate(divide="ignore"):
                return np.exp(models.log_s) * b / np.maximum(shape - 1, 0)

        return self._over_models(compute, 0.0, 0.0, n, q, p, log_s, None)[()]

    def _posterior_shapes(self, models: Models) -> tuple[PerModel, np.ndarray]:
        a, b, _, _ = self._parameters(models)
        return b, a + models.p / 2

    def _log_bayes_factor(self, models: Models) -> np.ndarray:
        a, b, _, _ = self._parameters(models)
        half_p = models.p / 2
        a = a + np.zeros_like(half_p)
        return b * models.log_s + log_rising_each(a, half_p) - log_rising_each(a + b, half_p)

    def _sample_g(self, models: Models, size: int, rng: np.random.Generator) -> np.ndarray:
        b, shape = self._posterior_shapes(models)
        draws = (size, len(models.p))
        return np.exp(models.log_s) * rng.gamma(b, size=draws) / rng.gamma(shape, size=draws)


class BoundedBeta(Mixture):
    """u ~ Beta(a, b) with a and b bounded as n grows, which has simple large-n forms.

    They need (n-q)(S-1) ≫ p + 2a, so they fail near the null.
    """

    def large_n_log_bayes_factor(
        self, *, n: int, q: int, p: ArrayLike, log_s: ArrayLike, m: int | None = None
    ) -> np.ndarray:
        """Return N log S - A log(S-1) + log B(N-A, A) - log B(a, b), with A = a + p/2."""

        def compute(models: Models) -> np.ndarray:
            half_df, shape, s_minus_1 = self._large_n_terms(models)
            a, b, _, _ = self._parameters(models)
            log_fit = half_df * models.log_s - shape * np.log(s_minus_1)
            return log_fit + betaln(half_df - shape, shape) - betaln(a, b)

        return self._over_models(compute, -np.inf, 0.0, n, q, p, log_s, m)[()]

    def large_n_shrinkage(
        self, *, n: int, q: int, p: ArrayLike, log_s: ArrayLike, m: int | None = None
    ) -> np.ndarray:
        """Return 1 - (p+2a) / ((n-p-q-2a-2)(S-1))."""

        def compute(models: Models) -> np.ndarray:
            half_df, shape, s_minus_1 = self._large_n_terms(models)
            return 1 - shape / ((half_df - shape - 1) * s_minus_1)

        return self._over_models(compute, 0.0, 0.0, n, q, p, log_s, m)[()]

    def _large_n_terms(self, models: Models) -> tuple[float, np.ndarray, np.ndarray]:
        half_df, s_minus_1 = (models.n - models.q) / 2, np.expm1(models.log_s)
        shape = self._parameters(models)[0] + models.p / 2
        if np.any((half_df - shape - 1) * s_minus_1 <= shape):
            raise InputError(
                f"The large-n form of {self.name} needs (n-q)(S-1) far above p. "
                "Use log_bayes_factor or shrinkage, which are exact."
            )
        return half_df, shape, s_minus_1
