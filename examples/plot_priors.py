"""
Choosing among priors
=====================

The published model selects a tree of knots, and its priors decide how large the tree grows. A
larger tree follows more detail, and swings more in gaps. The default model keeps every knot and
shrinks it. The data are synthetic.
"""

import matplotlib.pyplot as plt

import msss

scene = msss.synthetic.scene(cloud=0.2, spacing=0.05)
models = {
    "fontana-sanso": msss.MSSS(unselected="zero"),
    "hyper-g": msss.MSSS(unselected="zero", g_prior="hyper-g", split_prior=(1, 5), max_iter=100),
    "default": msss.MSSS(),
}
figure, panels = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey=True, layout="constrained")
look = {"vmin": 296, "vmax": 310, "add_colorbar": False, "add_labels": False}
image = scene.temperature.plot(ax=panels[0, 0], **look)
panels[0, 0].set_title("Observed")

for axes, (name, model) in zip(panels.flat[1:], models.items(), strict=True):
    mapper = msss.Mapper(model, random_state=0).fit(scene.temperature)
    mapper.predict(like=scene.temperature)["mean"].plot(ax=axes, **look)
    size = "every knot" if name == "default" else f"{mapper.model_.n_knots_:,.0f} knots"
    axes.set_title(f"{name}: {size}")
figure.colorbar(image, ax=panels, label="Synthetic land temperature (K)", shrink=0.7)
plt.show()

# %%
# Choose by held-out scores. ``validate`` hides pixels under copies of the scene's own clouds.

for name, model in models.items():
    scores = msss.validate(scene.temperature, model=model, folds=1, random_state=0).loc["msss"]
    print(f"{name:14} RMSE {scores.rmse:.2f} K, coverage {scores.coverage:.2f}")
