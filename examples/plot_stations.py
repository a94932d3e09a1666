"""
Stations with elevation
=======================

Air cools with height, and 120 stations cannot show every hill. With a grid of elevation as a
covariate, the map has the terrain's detail. The data are synthetic.
"""

import matplotlib.pyplot as plt
import numpy as np

import msss

terrain = msss.synthetic.scene(random_state=1).truth.drop_vars("time")
elevation = (120 * (terrain - terrain.min())).rename("elevation").assign_attrs(units="m")
truth = 30 - 0.0065 * elevation + np.sin(elevation.lon / 2)
cells = truth.to_dataframe("tmax").assign(elevation=elevation.to_series())
stations = cells.sample(120, random_state=0).reset_index()
stations["tmax"] += np.random.default_rng(0).normal(0, 0.3, len(stations))

alone = msss.fill(stations, "tmax", like=elevation, random_state=0)
mapper = msss.Mapper(covariates=[elevation], random_state=0).fit(stations, "tmax")
maps = {"From the stations alone": alone, "With elevation": mapper.predict(like=elevation)}

figure, panels = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
look = {"vmin": 16, "vmax": 29, "cmap": "RdYlBu_r"}
for axes, (title, result) in zip(panels, maps.items(), strict=True):
    image = result["mean"].plot(ax=axes, add_colorbar=False, add_labels=False, **look)
    axes.scatter(stations.lon, stations.lat, 14, stations.tmax, edgecolor="k", lw=0.5, **look)
    error = float(((result["mean"] - truth) ** 2).mean()) ** 0.5
    axes.set_title(f"{title}: RMSE {error:.2f} °C")
figure.colorbar(image, ax=panels, label="Synthetic air temperature (°C)")
plt.show()

# %%
# The true slope is -0.0065 °C a metre.

print(mapper.covariate_slopes_)
