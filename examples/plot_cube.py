"""
A series of cloudy days
=======================

Given several dates, msss fills each from the others too. Detail that a cloud hides today was seen
on another day, so it comes back. The data are synthetic.
"""

import matplotlib.pyplot as plt

import msss

cube = msss.synthetic.cube(days=8)
together = msss.fill(cube.temperature, random_state=0)
alone = msss.fill(cube.temperature[3], random_state=0)

maps = {
    "Observed on 4 July": cube.temperature[3],
    "Filled from that day alone": alone.filled,
    "Filled from all eight days": together.filled[3],
    "Truth": cube.truth[3],
}
figure, panels = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey=True, layout="constrained")
for axes, (title, field) in zip(panels.flat, maps.items(), strict=True):
    image = field.plot(ax=axes, vmin=296, vmax=310, add_colorbar=False, add_labels=False)
    axes.set_title(title)
figure.colorbar(image, ax=panels, label="Synthetic land temperature (K)", shrink=0.7)
plt.show()

# %%
# The errors under that day's clouds:

for title in list(maps)[1:3]:
    error = (maps[title] - cube.truth[3]).where(cube.temperature[3].isnull())
    print(f"{title}: RMSE {float((error**2).mean()) ** 0.5:.2f} K")

# %%
# ``at`` draws the series at one place, with its interval.

msss.plot(together, at=(-97.5, 35.5)).show()
