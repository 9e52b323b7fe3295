"""What the practice site holds at each path."""

from typing import NamedTuple

from crawlproj.practice.countries import country_page, sitemap
from crawlproj.practice.edition import Edition
from crawlproj.practice.movies import movie_page

ROBOTS = b"User-agent: *\nDisallow: /trap\n"


class Document(NamedTuple):
    content_type: str
    body: bytes


def find(path: str, edition: Edition, origin: str = "") -> Document | None:
    if path == "/robots.txt":
        return Document("text/plain", ROBOTS + f"Sitemap: {origin}/sitemap.xml\n".encode())
    if path == "/sitemap.xml":
        return Document("application/xml", sitemap(edition, origin))
    if body := country_page(path, edition):
        return Document("text/html; charset=utf-8", body)
    if body := movie_page(path):
        return Document("text/html", body)  # The real sites name no charset either.
    return None
