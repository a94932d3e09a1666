"""Bayesian variable selection in linear, logistic and Poisson regression."""

from msss.selection.glm import GLMSelector
from msss.selection.hinge import HingeBasis
from msss.selection.linear import LinearSelector

__all__ = ["GLMSelector", "HingeBasis", "LinearSelector"]
