"""A fit on the Earth and through time: `Mapper`, the places that it predicts, and `fill`."""
