"""`scrapy browse`: a local, read-only web page on the runs and the cache."""
