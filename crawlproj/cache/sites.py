"""Tells which site a URL belongs to."""

from urllib.parse import urlsplit

_DEFAULT_PORTS = (None, 80, 443)


def site_of(url: str) -> str:
    """The host and any unusual port. `www.` and the scheme make no other site."""
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").removeprefix("www."), parts.port
    except ValueError:
        return ""
    return host if port in _DEFAULT_PORTS else f"{host}:{port}"
