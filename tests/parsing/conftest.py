from pathlib import Path

import pytest


@pytest.fixture
def recorded() -> Path:
    """The folder of real pages, which belong to other people and are no part of the project."""
    folder = Path(__file__).resolve().parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the recorded pages in ../shared/data are not here")
    return folder
