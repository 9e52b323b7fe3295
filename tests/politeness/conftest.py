import asyncio

import pytest

from tests.support.pacing import Pacing


@pytest.fixture
def pacing():
    with asyncio.Runner() as runner:
        yield lambda **settings: Pacing(runner, settings)
