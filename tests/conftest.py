import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets that `BGHR_TEST_DATA` names. Tests that need it skip without."""
    folder = os.environ.get("BGHR_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("BGHR_TEST_DATA is not set")
    return Path(folder).resolve()
