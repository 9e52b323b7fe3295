"""The exceptions by which politeness tells the run why a request was not sent."""

from scrapy.exceptions import IgnoreRequest


class Forbidden(IgnoreRequest):
    """robots.txt forbids the page."""


class HostGivenUp(Exception):
    """The host has refused us for longer than BACKOFF_MAX_SECS."""
