"""Both models along a synthetic line with a gap."""

import matplotlib.pyplot as plt
import numpy as np

import msss

rng = np.random.default_rng(1)
x = np.linspace(0, 100, 4000)[:, None]
waves = np.geomspace(0.05, 4, 80)
truth = np.sin(x * waves + rng.uniform(0, 2 * np.pi, 80)) @ (0.05 / waves**0.6)
seen = np.abs(x[:, 0] - 52) > 6
y = truth + rng.normal(0, 0.1, len(x))

figure, panels = plt.subplots(2, figsize=(9, 4.6), sharex=True, sharey=True, layout="constrained")
titles = {"zero": "The published model", "shrink": "The default model"}
for axes, (unselected, title) in zip(panels, titles.items(), strict=True):
    model = msss.MSSS(unselected=unselected, random_state=0).fit(x[seen], y[seen])
    predicted = model.predict_distribution(x)
    axes.plot(x[seen], y[seen], ".", color="0.6", ms=1, label="Observations")
    axes.fill_between(x[:, 0], *predicted.interval(0.95), alpha=0.25, label="95% interval")
    axes.plot(x, predicted.mean, lw=1.2, label="Mean")
    axes.plot(x[~seen], truth[~seen], "k", lw=0.9, label="Truth in the gap")
    axes.set(title=title, xlim=(20, 85))
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, markerscale=6)
