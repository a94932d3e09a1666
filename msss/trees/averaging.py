"""Model averaging in coefficient space: one mean and covariance over the union of the models."""

import numpy as np
from scipy import linalg, special
from scipy.linalg import blas, lapack

from msss.trees.posterior import RSS_FLOOR, LogPosterior
from msss.trees.regression import Regression

_NEGLIGIBLE = 1e-12


class ModelAverage:
    """Some models, refitted exactly and weighted by posterior probability.

    The best models differ in few columns. One factorisation serves the columns that they share,
    and each model then needs only a small one.

    Parameters
    ----------
    regression : Regression
    fixed : ndarray
        The columns that are always in.
    models : list of ndarray
        Each model's selected columns.
    score : LogPosterior

    Attributes
    ----------
    columns : ndarray
        The union: fixed columns, then those in every model, then the rest.
    included : ndarray of bool, shape (models, columns)
    weights, rss, log_posterior : ndarray
        One value for each model.
    """

    def __init__(
        self,
        regression: Regression,
        fixed: np.ndarray,
        models: list[np.ndarray],
        score: LogPosterior,
    ) -> None:
        self._score, self._n_fixed = score, len(fixed)
        selected, counts = np.unique(np.concatenate(models), return_counts=True)
        shared = np.append(fixed, selected[counts == len(models)])
        varying = selected[counts < len(models)]
        self.columns = np.append(shared, varying)
        self.included = np.ones((len(models), len(self.columns)), bool)
        self.included[:, len(shared) :] = [np.isin(varying, model) for model in models]

        # The transpose is the same matrix, in the order that LAPACK overwrites without a copy.
        gram = regression.dense_gram(shared).T
        self._factor = linalg.cholesky(gram, lower=True, overwrite_a=True, check_finite=False)
        border = regression.entries(varying, self.columns)
        self._border = self._solve(border[:, : len(shared)].T)
        self._response = self._solve(regression.cross[shared])
        schur = border[:, len(shared) :] - self._border.T @ self._border
        cross = regression.cross[varying] - self._border.T @ self._response

        self._inverses = []
        self._extras = np.zeros((len(varying), len(models)))
        for i, used in enumerate(self.included[:, len(shared) :]):
            self._inverses.append(np.linalg.inv(schur[np.ix_(used, used)]))
            self._extras[used, i] = self._inverses[i] @ cross[used]
        rss = regression.total - self._response @ self._response - cross @ self._extras
        self.rss = rss.clip(RSS_FLOOR * score.null_rss, score.null_rss)
        self._sizes = np.array([len(model) for model in models])
        self.log_posterior = score(self._sizes, self.rss)
        weights = special.softmax(self.log_posterior)
        self.weights = np.where(weights > _NEGLIGIBLE, weights, 0.0)
        self.weights /= self.weights.sum()

    @property
    def inclusion(self) -> np.ndarray:
        """The posterior probability of each column of the union."""
        return np.minimum(self.weights @ self.included, 1.0)

    def moments(self, least_squares: bool = False) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the coefficients' mean and covariance (lower triangle), and the noise variance.

        With `least_squares`, each model contributes its least-squares fit and that fit's sampling
        covariance instead of its posterior.
        """
        score, q, shared = self._score, self._n_fixed, len(self._factor)
        size, n_varying = len(self.columns), len(self._extras)
        if least_squares:
            u1 = u2 = np.zeros(len(self.rss))
            noise = shrunk_noise = self.rss / (score.n - q - self._sizes)
        else:
            u1, u2 = score.g_prior.u_moments(
                n=score.n, q=q, p=self._sizes, log_s=score.log_s(self.rss), m=score.m
            )
            explained = score.null_rss - self.rss
            freedom = score.g_prior.degrees_of_freedom(n=score.n, q=q) - 2
            noise = (self.rss + explained * u1) / freedom
            shrunk_noise = (self.rss * (1 - u1) + explained * (u1 - u2)) / freedom

        # Each model's least-squares fit is the shared fit plus `lift` times its extra coefficients.
        lift = np.vstack([-self._solve(self._border, "T"), np.eye(n_varying)])
        null_root = np.zeros((size, q))
        null_root[:q] = linalg.inv(self._factor[:q, :q]).T
        null_fit = null_root @ self._response[:q]
        steps = lift @ self._extras - null_fit[:, None]
        steps[:shared] += self._solve(self._response, "T")[:, None]
        means = null_fit[:, None] + steps * (1 - u1)
        mean = means @ self.weights

        among_extras = np.zeros((n_varying, n_varying))
        for i, used in enumerate(self.included[:, shared:]):
            among_extras[np.ix_(used, used)] += (
                self.weights[i] * shrunk_noise[i] * self._inverses[i]
            )
        variances, axes = np.linalg.eigh(among_extras)
        roots = np.hstack(
            [
                lift @ (axes * np.sqrt(variances.clip(0))),
                null_root * np.sqrt(max(self.weights @ (noise - shrunk_noise), 0)),
                steps * np.sqrt(self.weights * (u2 - u1**2).clip(0)),
                (means - mean[:, None]) * np.sqrt(self.weights),
            ]
        )
        covariance = np.zeros((size, size), order="F")
        covariance[:shared, :shared] = lapack.dpotri(self._factor, lower=True)[0]
        scale = self.weights @ shrunk_noise
        covariance = blas.dsyrk(1.0, roots, scale, covariance, lower=True, overwrite_c=True)
        return mean, covariance, float(self.weights @ noise)

    def _solve(self, right: np.ndarray, trans: str = "N") -> np.ndarray:
        return linalg.solve_triangular(self._factor, right, trans, lower=True, check_finite=False)
