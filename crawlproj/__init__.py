"""A Scrapy project for people who scrape a site more than once."""

__version__ = "1.0.0"
