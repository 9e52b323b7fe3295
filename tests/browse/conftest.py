import pytest

from tests.support.browsing import chromium
from tests.support.shop import REFRESH, Shop


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def tab(browser):
    """With cookies and storage of its own."""
    with browser.new_page() as page:
        page.set_default_timeout(60_000)
        yield page


@pytest.fixture
def cache(foreign):
    """The URL of the foreign project's cache."""
    return f"sqlite:///{foreign.cache_file}"


@pytest.fixture
def their_shop(foreign, site):
    """In a project that is not ours."""
    settings = foreign.folder / "local/settings.py"
    settings.write_text(settings.read_text() + 'COMMANDS_MODULE = "crawlproj.commands"\n')
    return Shop(foreign, site)


@pytest.fixture
def three_days(their_shop):
    """Two good runs and a suspect one."""
    shop = their_shop
    shop.crawl()
    shop.prices |= {3: 12, 40: 10}
    del shop.prices[5]
    shop.crawl(**REFRESH)
    shop.broken = lambda path: "<p>Sold out</p>" if path.startswith("/p/") and path[4:] else None
    shop.crawl(code=1, **REFRESH)
    return shop
