"""The default model: every knot kept and shrunk, with an exact posterior from a sweep over cells."""
