"""Checks and scaling of what the selectors are given."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from msss.errors import InputError, unknown_name

# A column is dependent on others if they leave less than this share of its sum of squares.
DEPENDENT = 1e-12


def validated(estimator: Any, X: Any, y: Any = "no_validation", **options: Any) -> Any:
    """Return `validate_data`'s float64 arrays, naming the column at fault in a data frame."""
    try:
        return validate_data(estimator, X, y, dtype=np.float64, **options)
    except ValueError as error:
        raise InputError(_column_at_fault(X) or str(error)) from None


def _column_at_fault(X: Any) -> str | None:
    if not (hasattr(X, "iloc") and X.ndim == 2):
        return None
    for name, column in X.items():
        if column.isna().any():
            return f"Column {name!r} has missing values (NaN). Drop or fill those rows."
        try:
            column.astype(float)
        except (TypeError, ValueError):
            return f"Column {name!r} is not numeric. Drop it, or encode it with pandas.get_dummies."
    return None


def centre_and_scale(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and range. The range of a constant is inf, which zeroes it."""
    low, high = X.min(axis=0), X.max(axis=0)
    varies = high - low > 1e-14 * np.maximum(abs(low), abs(high))
    return X.mean(axis=0), np.where(varies, high - low, np.inf)


def generator(random_state: Any) -> np.random.Generator:
    """Return a generator from a seed, None, or either kind of numpy generator."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31, size=4)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise InputError(
            f"random_state must be a whole number from 0 up, or None, not {random_state!r}."
        ) from None


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value`, refusing anything but a whole number from `minimum` up."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number from {minimum} up, not {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    """Refuse a `value` that is not one of `choices`."""
    if value not in choices:
        raise unknown_name(name, value, choices)
