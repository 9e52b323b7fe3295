import pytest

from tests.support import stores

A, B = "http://a.test", "https://b.test:8443"


@pytest.fixture
def filled(project, new_url, request):
    """Four pages, on SQLite unless the test asks for `cache_url`. Gives the cache's URL."""
    on_each = "cache_url" in request.fixturenames
    url = request.getfixturevalue("cache_url") if on_each else new_url("sqlite")
    project.settings |= {"HTTPCACHE_URL": url, "HTTPCACHE_EXPIRATION_SECS": 3600}
    stores.put(
        url,
        stores.entry(f"{A}/fresh", b"<p>fresh</p>"),
        stores.entry(f"{A}/old", age=10_000, headers=[("Etag", '"1"')]),
        stores.entry(f"{A}/gone", age=5_000, status=404),
        stores.entry(f"{B}/", b"12345"),
    )
    return url
