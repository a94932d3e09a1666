"""A few sites with a long record: too few for a spatial fit, but time teaches their covariance.

Each principal component of the sites has a correlation in time of its own. A window of dates is
then one small Gaussian problem.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from msss.kernels import student_t
from msss.temporal.changes import find_changes
from msss.temporal.covariance import JITTER, fit_mixture, toward_sample
from msss.temporal.lags import LagSpectrum, usual_step
from msss.temporal.pyramid import Sites
from msss.temporal.tile import Background, date_factors

#: The most sites that are solved as a network.
FEW_SITES = 24
_STEPS = 16


class Network(NamedTuple):
    """The sites' covariance, as the sum of some `parts`, each with its `spectra` in time.

    `noise` is the variance that is new at every site and date, and `inflation` is how much larger
    errors are for the covariance being an estimate. `shifts` is the variance of each site's level
    from abrupt changes, which are no part of the covariance.
    """

    parts: list[np.ndarray]
    spectra: list[LagSpectrum]
    noise: float
    inflation: float
    shifts: np.ndarray

    @classmethod
    def of(
        cls, days: np.ndarray, anomalies: np.ndarray, sites: Sites, dates_a_sample: float
    ) -> "Network":
        """Estimate it from (dates, sites) anomalies with NaN gaps, leaning on a spatial model."""
        seen, count = np.isfinite(anomalies), anomalies.shape[1]
        shifts = np.zeros(count)
        if (offsets := find_changes(anomalies, days, sites).offsets) is not None:
            offsets = offsets - (offsets * seen).sum(0) / seen.sum(0).clip(1)
            anomalies, shifts = anomalies - offsets, np.ptp(offsets, axis=0) ** 2
        unit = np.sqrt(np.mean(anomalies[seen] ** 2)) or 1e-9
        z, noise = np.nan_to_num(anomalies / unit), np.where(seen, JITTER, 1 / JITTER)
        cells = z, noise, np.full(len(z), 1 / np.sqrt(dates_a_sample))
        distance = np.linalg.norm(sites.position[:, None] - sites.position, axis=2)
        decays = (np.exp(-distance / (distance.max() * reach + 1e-9)) for reach in (0.1, 1))
        shapes = np.array([np.ones_like(distance), np.eye(count), *decays])
        mixture = fit_mixture(shapes, np.full(len(shapes), 1 / len(shapes)), cells, _STEPS)
        covariance = toward_sample(np.tensordot(mixture, shapes, 1), [cells] * _STEPS)
        covariance += JITTER * np.eye(count)
        filled = np.linalg.solve(covariance + noise[:, None] * np.eye(count), z[..., None])
        variances, axes = (part[..., ::-1] for part in np.linalg.eigh(covariance))
        series = filled[..., 0] @ covariance @ axes / np.sqrt(variances)
        weights, parts, spectra = (seen @ axes**2) ** 4, [], []
        # Components are pooled in octaves, as a pyramid's levels pool scales.
        for group in np.split(np.arange(count), 2 ** np.arange(1, count.bit_length()) - 1):
            lags = LagSpectrum.of(days, series[:, group], weights[:, group], usual_step(days))
            spectra.append(lags._replace(variances=lags.variances / lags.variances.sum()))
            parts.append((axes * variances)[:, group] @ axes[:, group].T * unit**2)
        white = sum(part * lags.variances[0] for part, lags in zip(parts, spectra, strict=True))
        samples = cells[2].sum()
        inflation = 1 + 2 * count / (samples + count)
        return cls(parts, spectra, max(np.linalg.eigvalsh(white)[0], 0), inflation, shifts)

    def solve(
        self, days: np.ndarray, anomalies: np.ndarray, weights: np.ndarray, lasting: np.ndarray
    ) -> tuple[Background, float, float]:
        """Return the backgrounds of (dates, sites) anomalies, the noise's variance and the t's df.

        `lasting` is the variance of each site's mean. A usual value has a weight of 1.
        """
        lags, shape = days[:, None] - days, anomalies.shape
        pairs = zip(self.spectra, self.parts, strict=True)
        field = sum(np.kron(spectrum.correlation(lags), part) for spectrum, part in pairs)
        field += np.kron(np.ones_like(lags), np.diag(lasting + self.shifts))
        seen, whole = np.flatnonzero(np.isfinite(anomalies)), np.diag(field).copy()
        np.fill_diagonal(field, whole - self.noise)
        noise = self.noise / weights.flat[seen].clip(JITTER) + JITTER * whole[seen]
        root = linalg.cholesky(field[np.ix_(seen, seen)] + np.diag(noise), lower=True)
        inverse = linalg.lapack.dtrtri(root, lower=True)[0]
        reach, white = inverse @ field[seen], inverse @ anomalies.flat[seen]
        fill, left = white @ reach, (np.diag(field) - np.einsum("ij,ij->j", reach, reach)).clip(0)
        # Each value's prediction from all the others shows how far the variances are out.
        precision = np.einsum("ij,ij->j", inverse, inverse)
        mean, variance, squares = fill.copy(), left + self.noise, np.zeros(shape)
        missed = white @ inverse / precision
        mean[seen], variance[seen] = anomalies.flat[seen] - missed, 1 / precision
        squares.flat[seen] = missed**2 * precision
        factors = date_factors(squares.T, np.isfinite(anomalies).T)[:, None] * self.inflation
        mean, variance, fill, left = (part.reshape(shape) for part in (mean, variance, fill, left))
        usual = float(np.median(factors))
        left = ((left + self.noise) * factors - self.noise * usual).clip(left * factors / 2)
        solved = Background(mean, variance * factors, fill, left, np.zeros(shape))
        return solved, self.noise * usual, student_t.estimate_df(missed * np.sqrt(precision))
