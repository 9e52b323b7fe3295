"""Scrapy's cookie middleware, with no visit to the network for the list of public suffixes."""

from collections.abc import Iterable
from functools import lru_cache
from http.cookiejar import Cookie

from scrapy import Request
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.http.cookies import CookieJar
from scrapy.utils.httpobj import urlparse_cached
from tldextract import TLDExtract

_split = TLDExtract(suffix_list_urls=(), cache_dir=None, include_psl_private_domains=True)


@lru_cache(1024)
def cookie_site(host: str) -> str:
    """The widest domain that the host's cookies can be for, such as `shop.co.uk`."""
    parts = _split(host)
    if parts.ipv4 or parts.ipv6:
        return host
    return parts.top_domain_under_public_suffix or ".".join(host.split(".")[-2:])


class BundledSuffixesMiddleware(CookiesMiddleware):
    def _process_cookies(
        self, cookies: Iterable[Cookie], *, jar: CookieJar, request: Request
    ) -> None:
        host = (urlparse_cached(request).hostname or "").lower()
        for cookie in cookies if host else ():
            domain = cookie.domain.removeprefix(".")
            is_suffix = domain and not _split(domain).domain
            if is_suffix and domain == host:  # RFC 6265 §5.3, step 5
                cookie.domain = host
            if not is_suffix or domain == host:
                jar.set_cookie_if_ok(cookie, request)
