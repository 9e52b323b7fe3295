"""`scrapy reparse`: an offline crawl, its shortcut, the backfill and the comparison of rows."""
