"""Compiling on a second core, while the demo makes its scene and fits its first models.

numba compiles one kernel at a time in a process, so this takes a process of its own. What it
compiles reaches the demo through numba's cache; whatever does not, the demo compiles itself.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import dask.system

_SMALL_FIT = """\
import numpy as np
from msss import MSSS
X = np.random.default_rng(0).uniform(size=(300, 3))
for unselected in ("zero", "shrink"):
    model = MSSS(unselected=unselected, n_dims=2, roots=2, random_state=0).fit(X, X[:, 0] ** 2)
    mean, sd = model.predict(X, return_std=True)
"""


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """Fit both models to a few points in another process, which does not outlast the block."""
    if dask.system.CPU_COUNT < 2:
        yield
        return
    command, nowhere = [sys.executable, "-P", "-c", _SMALL_FIT], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere) as helper:
        try:
            yield
        finally:
            helper.terminate()
