from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real benchmarks, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the benchmark data is not here")
    return folder
