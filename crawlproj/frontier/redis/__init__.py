"""The queue that the workers of a crawl share, in Redis."""
