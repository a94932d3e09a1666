"""Sources, each with its own offset, noise and footprint.

A stage before the fit estimates them from where the sources meet. The fit then sees only values at
the reference's level, with weights, and predictions get back the uncertainty that this hides.
"""
