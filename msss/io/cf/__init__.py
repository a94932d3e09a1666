"""The CF conventions, whatever the format: coordinates, times, flags and packing."""
