"""Kernels on the knot lattice, points sorted by cell, and sums of kernel products over them."""
