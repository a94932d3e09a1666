"""Several variables or bands in one call: each is a field of its own, which the others inform."""
