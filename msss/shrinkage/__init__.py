"""The default model: every knot kept, with estimated variances and an exact posterior."""
