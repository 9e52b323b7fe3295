"""The arguments and the printing of `scrapy cache`, `runs` and `changes`."""
