"""Reads any kind of item as a row, and says where a spider's rows go."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from itemadapter import ItemAdapter, is_item
from itemadapter.adapter import DataclassAdapter
from scrapy.crawler import Crawler

from crawlproj.run.outcome import SharedCrawl
from crawlproj.utils.runs_file import output_folder
from crawlproj.utils.settings import read_output_date
from crawlproj.utils.times import as_of_label

Row = dict[str, Any]
OUTPUT_LABEL = "_OUTPUT_LABEL"  # A setting: a word for the names of the output files.


def row_of(item: Any) -> Row:
    """Every field in its order, with None for a declared one that has no value."""
    if names := _dataclass_fields(type(item)):  # type: ignore[arg-type]
        return {name: getattr(item, name, None) for name in names}
    if type(item) is dict:
        return {str(name): value for name, value in item.items()}
    adapter = ItemAdapter(item).adapter
    row = {}
    for name in adapter.field_names():
        try:
            row[str(name)] = adapter[name]
        except (KeyError, AttributeError):
            row[str(name)] = None
    return row


@cache
def _dataclass_fields(cls: type) -> list[str] | None:
    """An adapter would look them up again for each item."""
    adapter = next((each for each in ItemAdapter.ADAPTER_CLASSES if each.is_item_class(cls)), None)
    return ItemAdapter.get_field_names_from_class(cls) if adapter is DataclassAdapter else None


def is_filled(value: object) -> bool:
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    if isinstance(value, float):
        return value == value
    return value is not None and (not isinstance(value, list | dict | tuple | set) or bool(value))


def plain(value: Any) -> Any:
    """`value` with nested items as dicts, and with tuples and sets as lists."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, list | tuple):
        return [plain(element) for element in value]
    if isinstance(value, Mapping) or is_item(value):
        fields = value if isinstance(value, Mapping) else row_of(value)
        return {str(name): plain(element) for name, element in fields.items()}
    return value


def to_json(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False, default=str)


def id_by_content(row: Row) -> str:
    """An output's id for a row with no key. As released, it covers the volatile fields too."""
    return hashlib.sha256(to_json(row).encode(errors="surrogatepass")).hexdigest()


def is_practice(crawler: Crawler) -> bool:
    return getattr(crawler.spider, "is_practice", False)


def spider_name(crawler: Crawler) -> str:
    return (crawler.spider or crawler.spidercls).name


def table_name(crawler: Crawler) -> str:
    return ("practice_" if is_practice(crawler) else "") + spider_name(crawler)


def output_path(crawler: Crawler, suffix: str, table: str = "") -> Path:
    as_of = read_output_date(crawler.settings)
    label = crawler.settings[OUTPUT_LABEL] if as_of is None else as_of_label(as_of)
    return todays_path(crawler, f".{label}{suffix}" if label else suffix, table)


def shared_path(crawler: Crawler, shared: SharedCrawl, ending: str) -> Path:
    """A hidden file that the workers of one spider and Redis server share."""
    path = todays_path(crawler, ".csv")
    return path.with_name(f".{path.stem}.{zlib.crc32(shared.server.encode()):08x}.{ending}")


def todays_path(crawler: Crawler, suffix: str, table: str = "") -> Path:
    folder = output_folder(crawler.settings)
    if is_practice(crawler):
        folder /= "practice"
    return folder / (spider_name(crawler) + (f".{table}" if table else "") + suffix)
