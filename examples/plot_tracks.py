"""
Maps from ships' tracks
=======================

Five synthetic ships cross a warm eddy that drifts east. Every row has its own time, and the map can
be asked for at any moment. Past the last row it is a forecast, and its sd grows.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr

import msss

start, day, ship = pd.Timestamp("2024-06-01"), np.linspace(0, 8, 1000), np.arange(1000) % 5
lon = -30 + 5 * np.sin(day * (1.5 + ship / 3) + ship)
lat = 40 + 4 * np.cos(day * (2.6 - ship / 4) + 2 * ship)
eddy = 3 * np.exp(-((lon + 33 - 0.7 * day) ** 2 + (lat - 40) ** 2) / 5)
sst = 18 - 0.3 * (lat - 40) + eddy + np.random.default_rng(0).normal(0, 0.1, len(day))
time = (start + pd.to_timedelta(day, "D")).round("s")
mapper = msss.Mapper(random_state=0).fit(
    pd.DataFrame({"lon": lon, "lat": lat, "time": time, "sst": sst})
)

axes = {"lat": np.linspace(36, 44, 48), "lon": np.linspace(-35, -25, 60)}
days = [1.5, 6.25, 11]
moments = start + pd.to_timedelta(days, "D")
maps = mapper.predict(like=xr.DataArray(np.zeros((48, 60)), axes), time=[*moments])

figure, panels = plt.subplots(
    2, 3, figsize=(10, 5.5), sharex=True, sharey=True, layout="constrained"
)
for row, name, colours in zip(panels, ["mean", "sd"], ["RdYlBu_r", "viridis"], strict=True):
    limits = {"vmin": float(maps[name].min()), "vmax": float(maps[name].max())}
    for panel, layer, now, moment in zip(row, maps[name], days, moments, strict=True):
        mesh = panel.pcolormesh(maps.lon, maps.lat, layer, cmap=colours, **limits)
        recent = abs(day - now) < 0.5
        panel.plot(lon[recent], lat[recent], "k.", markersize=2)
        panel.set_title(f"{moment:%d %B, %H:%M}" + ", a forecast" * (now > day[-1].item()))
    figure.colorbar(mesh, ax=row, label=f"{name} (°C)")
figure.suptitle("Synthetic sea temperature. Dots are the rows within 12 hours.")
plt.show()
