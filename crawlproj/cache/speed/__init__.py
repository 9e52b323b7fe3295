"""Spares Scrapy work that no item depends on. docs/speed.md has the rules."""
