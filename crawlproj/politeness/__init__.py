"""Keeps a crawl polite: robots.txt, the pace of each host, back-off and proxies."""
