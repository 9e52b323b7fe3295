"""What is left to crawl: the JOBDIR of one process, the Bloom filter, and the queue in Redis."""
