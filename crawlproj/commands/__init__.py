"""Scrapy commands. Scrapy imports them all on every call, so each imports its work when it runs."""
