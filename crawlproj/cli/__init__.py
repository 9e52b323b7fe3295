"""The arguments and the printing of `scrapy cache`."""
