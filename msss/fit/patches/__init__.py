"""A series too large to solve at once, as overlapping patches of ground that are blended."""
