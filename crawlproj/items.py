"""The rows that the spiders yield. The order of the fields is the order of the columns."""

from dataclasses import dataclass, field

__all__ = ["Country", "Movie", "Page"]


@dataclass(kw_only=True)
class Country:
    area: int | None = None  # km²
    population: int | None = None
    iso: str | None = None
    country: str | None = None
    capital: str | None = None
    continent: str | None = None
    tld: str | None = None
    currency_code: str | None = None
    currency_name: str | None = None
    phone: str | None = None
    postal_code_format: str | None = None
    postal_code_regex: str | None = None
    languages: list[str] = field(default_factory=list)
    neighbours: list[str] = field(default_factory=list)
    url: str


@dataclass(kw_only=True)
class Movie:
    url: str
    page_title: str | None = None
    titles: list[str] = field(default_factory=list)
    translated_titles: list[str] = field(default_factory=list)
    year: int | None = None
    regions: list[str] = field(default_factory=list)
    genres: list[str] = field(default_factory=list)
    languages: list[str] = field(default_factory=list)
    directors: list[str] = field(default_factory=list)
    writers: list[str] = field(default_factory=list)
    actors: list[str] = field(default_factory=list)
    imdb_rating: float | None = None
    imdb_votes: int | None = None
    douban_rating: float | None = None
    douban_votes: int | None = None
    synopsis: str | None = None


@dataclass(kw_only=True)
class Page:
    url: str
    status: int
    title: str | None = None
