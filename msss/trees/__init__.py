"""The quadtree model space, the shotgun search over it, and model averaging."""
