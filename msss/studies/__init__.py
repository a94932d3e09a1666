"""The published experiments and the synthetic scene."""
