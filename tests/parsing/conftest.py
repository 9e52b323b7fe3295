import pytest

from tests.support.recorded import SHARED


@pytest.fixture
def recorded():
    if not (SHARED / "data").is_dir():
        pytest.skip("RECORDINGS names no folder of recorded pages")
    return SHARED / "data"
