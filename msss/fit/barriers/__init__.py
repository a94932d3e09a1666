"""Coasts that a field does not cross, and the evidence for them."""
