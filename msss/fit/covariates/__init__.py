"""The slopes of covariates, by scale and through time."""
