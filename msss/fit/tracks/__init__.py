"""Series whose rows do not come back to their places, or each have their own time."""
