import os
from pathlib import Path

import pytest
from hypothesis import settings

from msss.runtime import parallel

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data, which the repository does not hold."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("MSSS_DATA", default)).resolve()
    if not folder.is_dir():
        reason = f"no real data at {folder}; set MSSS_DATA"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder


@pytest.fixture(scope="session", autouse=True)
def _serial_blas():
    """Test processes share the cores, and BLAS threads that wait on each other crawl."""
    with parallel.one_blas_thread():
        yield
