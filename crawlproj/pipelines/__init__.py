"""The item pipelines. Each has a `flush()` that makes the items given so far durable."""

from crawlproj.pipelines.csv import CsvPipeline
from crawlproj.pipelines.mongo import MongoPipeline
from crawlproj.pipelines.mysql import MysqlPipeline

__all__ = ["CsvPipeline", "MongoPipeline", "MysqlPipeline"]
