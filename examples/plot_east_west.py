"""
GOES East with West
===================

Two satellites see the same ground from different angles, and West reads 2 K too warm. msss takes
them as two sources: it estimates the effect of the view zenith and the offset, and makes one map.
The data are synthetic. For real files, give their names in place of the two datasets.
"""

import matplotlib.pyplot as plt
import numpy as np

import msss

scene = msss.synthetic.scene(cloud=0.15)
noise = np.random.default_rng(0).normal(0, 0.3, (2, *scene.truth.shape))


def seen_from(longitude, platform, where, errors):
    image = (scene.truth + errors).where(where).assign_attrs(units="K").to_dataset(name="lst")
    image["nominal_satellite_subpoint_lon"] = longitude
    image = image.assign_attrs(scene.attrs, platform=platform)
    angle = msss.read(image, "lst").view_zenith
    image["lst"].values[image.lst.notnull()] -= 0.05 * (angle.values - 45)  # colder when oblique
    return image


is_clear = scene.temperature.notnull()
east = seen_from(-75.0, "East", is_clear & (scene.lon > -100), noise[0])
west = seen_from(-137.0, "West", is_clear & (scene.lon < -96), noise[1] + 2)

mapper = msss.Mapper(covariates=["view_zenith"], view_zenith=45, random_state=0)
merged = mapper.fit([east, west], "lst").predict(like=scene.truth)

maps = {"East": east.lst, "West": west.lst, "Merged": merged["mean"], "Truth": scene.truth}
figure, panels = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey=True, layout="constrained")
for axes, (title, field) in zip(panels.flat, maps.items(), strict=True):
    image = field.plot(ax=axes, vmin=296, vmax=310, add_colorbar=False, add_labels=False)
    axes.set_title(title)
figure.colorbar(image, ax=panels, label="Synthetic land temperature (K)", shrink=0.7)
plt.show()

# %%
# The true offset is 2 K, and the true slope is -0.05 K a degree.

print(mapper.sources_.round(2))
print(mapper.covariate_slopes_.round(3))
