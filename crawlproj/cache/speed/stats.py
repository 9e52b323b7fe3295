"""Scrapy's stats, without the cost of a check on every look-up."""

from scrapy.statscollectors import MemoryStatsCollector


class QuickStats(MemoryStatsCollector):
    # Scrapy intercepts each attribute, to warn of a deprecated argument. A page takes about 30.
    __getattribute__ = object.__getattribute__
