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
    if not os.environ.get("MSSS_DATA"):
        pytest.skip("needs real data; set MSSS_DATA to its folder")
    folder = Path(os.environ["MSSS_DATA"]).resolve()
    if not folder.is_dir():
        pytest.fail(f"MSSS_DATA names {folder}, which is not a folder")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _serial_blas():
    """Test processes share the cores, and BLAS threads that wait on each other crawl."""
    with parallel.one_blas_thread():
        yield
