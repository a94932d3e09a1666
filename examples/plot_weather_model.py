"""
A weather model under a long cloud
==================================

A cold front passes while cloud hides the east for three days. The other dates cannot know of it,
but a coarse weather model does. The data are synthetic.
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import msss

cube = msss.synthetic.cube(days=8, cloud=0.2)
day = xr.DataArray(np.arange(8), dims="time")
front = -10 * np.exp(-((day - 4) ** 2) / 2 - ((cube.lon + 94.5) ** 2 + (cube.lat - 37) ** 2) / 8)
truth = cube.truth + front
observed = (cube.temperature + front).where((cube.lon < -98) | (abs(day - 4) > 1)).rename("lst")
weather = (truth - 4).coarsen(lat=10, lon=10, boundary="pad").mean().rename("t2m")

maps = {
    "Observed on 5 July": observed[4],
    "Filled without it": msss.fill(observed, random_state=0).filled[4],
    "Filled with the weather model": msss.fill(
        observed, covariates=[weather], random_state=0
    ).filled[4],
    "Truth": truth[4],
}
figure, panels = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey=True, layout="constrained")
for axes, (title, field) in zip(panels.flat, maps.items(), strict=True):
    image = field.plot(ax=axes, vmin=290, vmax=310, add_colorbar=False, add_labels=False)
    axes.set_title(title)
figure.colorbar(image, ax=panels, label="Synthetic land temperature (K)", shrink=0.7)
plt.show()

# %%
# The errors under that day's clouds:

for title in list(maps)[1:3]:
    error = (maps[title] - truth[4]).where(observed[4].isnull())
    print(f"{title}: RMSE {float((error**2).mean()) ** 0.5:.2f} K")
