"""Scrapy commands. Scrapy imports them all on every call, so each imports its work when it runs."""

# Tells the project's add-on that a command only tries a page out, and is no crawl.
TOOL_SETTINGS = {"_IS_TOOL": True}
