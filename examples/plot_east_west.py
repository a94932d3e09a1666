"""
GOES East with West
===================

Two satellites see the same ground from different angles, and West reads 2 K too warm. msss takes
them as two sources: it estimates the effect of the view zenith and the offset, and makes one map.
The data are synthetic. For real files, give their names in place of the two datasets.
"""

import matplotlib.pyplot as plt

import msss

east, west = msss.synthetic.east_and_west()
mapper = msss.Mapper(covariates=["view_zenith"], view_zenith=45, random_state=0)
merged = mapper.fit([east, west], "temperature").predict(like=east.truth)

maps = {
    "East": east.temperature,
    "West": west.temperature,
    "Merged": merged["mean"],
    "Truth": east.truth,
}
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
