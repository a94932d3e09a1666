"""
Sea temperature beside a peninsula
==================================

The gulf is warmer than the ocean, and a cloud lies on its side of the peninsula. Without barriers
the cold leaks across the land. Given only the mask, msss finds that barriers help. The data are
synthetic.
"""

import matplotlib.pyplot as plt

import msss

scene = msss.synthetic.scene(cloud=0.1)
across = scene.lon + 98 + 0.3 * (scene.lat - 37)
water = ((abs(across) > 0.3) | (scene.lat < 34)).transpose("lat", "lon")
warming = 1.3 * (scene.lat - 34).clip(0) * (across > 0)
truth = (18 + (scene.truth - 303) / 5 + warming).where(water)
cloud = (across > 0) & (across < 2.5) & (abs(scene.lat - 38.5) < 1.5)
sst = (truth + (scene.temperature - scene.truth) / 3).where(~cloud).rename("sst")

maps = {
    "Observed": sst,
    "barriers=False": msss.fill(sst, mask=water, barriers=False, random_state=0).filled,
    'barriers="auto", the default': msss.fill(sst, mask=water, random_state=0).filled,
    "Truth": truth,
}
figure, panels = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey=True, layout="constrained")
look = {"vmin": 16, "vmax": 27, "cmap": "RdYlBu_r", "add_colorbar": False, "add_labels": False}
for axes, (title, field) in zip(panels.flat, maps.items(), strict=True):
    image = field.plot(ax=axes, **look)
    axes.contourf(water.lon, water.lat, water, [-0.5, 0.5], colors="dimgrey")
    axes.set_title(title)
figure.colorbar(image, ax=panels, label="Synthetic sea temperature (°C)", shrink=0.7)
plt.show()
