"""
Snow under cloud
================

Snow falls on the north while a storm hides all the ground for four days. Until the sky clears, the
albedo there may be that of soil or of snow, and the interval spans both. On quiet days it stays
narrow. The data are synthetic.
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import msss

cube = msss.synthetic.cube(days=24, cloud=0.3, spacing=0.2)
day = xr.DataArray(np.arange(24), dims="time")
soil = 0.18 + (cube.truth.mean("time") - 303) / 150
snow = 0.5 * ((day >= 12) & (cube.lat > 37 + np.sin(cube.lon)))
truth = (snow + soil).transpose("time", "lat", "lon")
albedo = truth + np.random.default_rng(0).normal(0, 0.005, truth.shape)
albedo = albedo.where(cube.temperature.notnull() & ((day < 10) | (day > 13))).rename("albedo")

result = msss.fill(albedo, above=0.4, random_state=0)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
here = {"lon": -98, "lat": 39.6, "method": "nearest"}
left.fill_between(day, result.lower.sel(**here), result.upper.sel(**here), alpha=0.3, label="95%")
left.plot(day, result["mean"].sel(**here), label="Mean")
left.plot(day, albedo.sel(**here), "k.", label="Observed")
left.set(title="One place in the north", xlabel="Day", ylabel="Synthetic albedo")
left.legend()
result.probability_above[12].plot(ax=right, vmin=0, vmax=1, cmap="Blues", add_labels=False)
right.set_title("Chance of snow on day 12, under the storm")
plt.show()
