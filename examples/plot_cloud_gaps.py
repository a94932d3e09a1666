"""
Cloud gaps in one scene
=======================

``msss.fill`` keeps the observed values and fills the gaps. The 95% interval is narrow beside the
data and widens under the clouds. The data are synthetic.
"""

import msss

scene = msss.synthetic.scene()
result = msss.fill(scene.temperature, random_state=0)
msss.plot(result).show()

# %%
# The truth is known here, so the filled values can be checked.

gaps = scene.temperature.isnull()
error = (result.filled - scene.truth).where(gaps)
inside = ((result.lower < scene.truth) & (scene.truth < result.upper)).where(gaps)
print(f"RMSE under cloud: {float((error**2).mean()) ** 0.5:.2f} K")
print(f"Share inside the 95% interval: {float(inside.mean()):.2f}")
