"""Describes what tells the entries of one URL apart."""

import re

from crawlproj.cache.entry import Entry, Info, is_variant
from crawlproj.cache.query.catalog import Catalog

_HASH = re.compile(r"[~!]?[0-9a-f]{16,}( .*)?")


async def variant_of(catalog: Catalog, info: Info) -> str | None:
    """None for a plain GET, whose entry need not be read."""
    if info.method == "GET" and not is_variant(info.key):
        return None
    if (entry := await catalog.entry(info)) is None:
        return "a failure that has ended"
    return describe_variant(entry) if isinstance(entry, Entry) else "damaged"


def describe_variant(entry: Entry) -> str:
    """What tells `entry` from the others of its URL, with no secret."""
    traits = {name: value for name, value in entry.vary.items() if value} | (entry.traits or {})
    parts = [f"body #{entry.request_body_hash[:6]}"] if entry.request_body_hash else []
    for name, value in sorted(traits.items()):
        is_readable = value == "true" or value.startswith("=") or not _HASH.fullmatch(value)
        shown = value.removeprefix("=")[:40] if is_readable else f"#{value.lstrip('~!')[:6]}"
        parts.append(f"{name.rpartition(':')[2]}: {shown}")
    return ", ".join([*parts, *["replay only"] * bool(entry.no_reuse)])
