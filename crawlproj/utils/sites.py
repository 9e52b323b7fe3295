"""Tells which site a URL belongs to."""

from functools import lru_cache
from urllib.parse import urlsplit

_DEFAULT_PORTS = (None, 80, 443)


def site_of(url: str) -> str:
    """The host and any unusual port. `www.` and the scheme make no other site."""
    return _site_of_origin("/".join(url.split("/", 3)[:3]))


def on_host_of(base: str, url: str) -> str:
    """`url` with the scheme and the host of `base`."""
    here = urlsplit(base)
    return urlsplit(url)._replace(scheme=here.scheme, netloc=here.netloc).geturl()


@lru_cache(1024)
def _site_of_origin(origin: str) -> str:
    try:
        parts = urlsplit(origin)
        host, port = (parts.hostname or "").removeprefix("www."), parts.port
    except ValueError:
        return ""
    return host if port in _DEFAULT_PORTS else f"{host}:{port}"
