"""
Means over regions
==================

The mean of the clear pixels is biased when clouds cover the cool part of a region. ``zonal``
averages the complete field, and gives an interval that allows for correlated errors. The data are
synthetic.
"""

import matplotlib.pyplot as plt
import numpy as np
from shapely import box

import msss

scene = msss.synthetic.scene(cloud=0.55)
mapper = msss.Mapper(random_state=0).fit(scene.temperature)

# Zones may also be "us-states", "countries", a shapefile or a GeoDataFrame.
strips = {f"{-west}-{-west - 2}°W": box(west, 33, west + 2, 41) for west in range(-104, -92, 2)}
means = mapper.zonal(strips)

direct = []
for strip in strips.values():
    part = scene.sel(lon=slice(strip.bounds[0], strip.bounds[2]))
    direct.append(part.weighted(np.cos(np.radians(part.lat))).mean())

figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
reach = [means["mean"] - means.lower, means.upper - means["mean"]]
axes.errorbar(means.zone, means["mean"], reach, fmt="o", capsize=4, label="msss, 95% interval")
axes.plot([each.temperature for each in direct], "x", label="Mean of the clear pixels")
axes.plot([each.truth for each in direct], "k_", markersize=22, label="Truth")
axes.set(title="Synthetic land temperature", ylabel="Mean (K)")
axes.legend()
plt.show()

# %%
# ``observed_share`` is the part of each zone that was clear.

print(means.round(2).to_string(index=False))
