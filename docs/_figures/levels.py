"""Kernels on three levels, and the knots that the published model selects in a scene."""

import matplotlib.pyplot as plt
import numpy as np

import msss

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
x = np.linspace(0, 1, 500)
for level in range(3):
    cells = 3 * 2**level
    for centre in (np.arange(cells) + 0.5) / cells:
        kernel = np.clip(1 - ((x - centre) * cells / 1.5) ** 2, 0, None) ** 2
        left.plot(x, 0.7 * kernel - level, color=f"C{level}", lw=0.9)
        left.plot(centre, -level, "o", color=f"C{level}", ms=4)
left.set_yticks([0.3, -0.7, -1.7], ["Roots", "Level 2", "Level 3"])
left.set(title="Each level halves the spacing", xticks=[])

rng = np.random.default_rng(0)
places = rng.uniform(size=(20_000, 2))
distance = np.hypot(*(places - (0.68, 0.6)).T)
values = np.sin(3 * places[:, 0]) + np.cos(60 * distance) * np.exp(-((distance / 0.15) ** 2))
model = msss.MSSS(unselected="zero", roots=3, g_prior="hyper-g", split_prior=(1, 5), random_state=0)
knots = model.fit(places, values + rng.normal(0, 0.3, len(values))).knots_
right.tripcolor(*places.T, values, cmap="Greys", vmax=3.5, rasterized=True)
for level in np.unique(knots["level"]):
    chosen = knots[knots["level"] == level]
    right.scatter(chosen["x"], chosen["y"], 90 / 2.0**level, f"C{level - 1}")
right.set(title="The tree grows where the field is rough", aspect=1, xticks=[], yticks=[])
