"""`cache show` and `cache explain`."""

import json
import math
import sys
import time
from collections.abc import Callable
from typing import Any

from scrapy.http import TextResponse

from crawlproj.cache import convert, estimate, visible
from crawlproj.cache.entry import Entry, Ref, short_id
from crawlproj.cache.query.explain import explain_page
from crawlproj.cache.query.filters import parse_key
from crawlproj.cache.query.page import entries_at, find_page, url_of_entry
from crawlproj.cache.query.question import Question
from crawlproj.cache.query.reasons import lifetime_of, reasons_for
from crawlproj.cache.query.variants import describe_variant
from crawlproj.cli.context import Context
from crawlproj.cli.filters import typed
from crawlproj.cli.output import print_fields
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import duration, printable, redact
from crawlproj.utils.times import timestamp


def add_request_options(add: Callable[..., object]) -> None:
    add("page", nargs="?", metavar="URL", help="not needed with --entry")
    add("-H", "--header", action="append", default=[], help="a request header, as 'Name: value'")
    add("-X", "--method", help="default: GET, or POST with --data")
    add("-d", "--data", metavar="BODY", help="the request's body")
    add(
        "-m",
        "--meta",
        action="append",
        default=[],
        type=typed(_meta),
        metavar="NAME=VALUE",
        help="a meta key, such as proxy=URL or playwright=true",
    )
    add("--entry", dest="key", type=typed(parse_key), metavar="ID", help="the id from `cache ls`")


async def question_of(context: Context) -> Question:
    opts = context.opts
    opts.page = opts.page or await url_of_entry(context.catalog, opts.key)
    return Question(opts.page, opts.header, opts.method, opts.data, dict(opts.meta), opts.key)


async def stored_page(context: Context) -> tuple[Ref, Entry]:
    found = await find_page(context.catalog, await question_of(context))
    context.status.clear()
    if found and found.entry:
        return found.ref, found.entry
    raise await not_stored(context)


async def not_stored(context: Context) -> SetupError:
    url, name = redact(context.opts.page), context.catalog.store.name
    if context.catalog.as_of is not None:
        name += f" as of {timestamp(context.catalog.as_of)}"
    others = await entries_at(context.catalog, Question(context.opts.page))
    hint = ". `cache ls --url PATTERN` lists its entries for other requests" if others else ""
    return SetupError(f"{url} is not in the cache at {name}{hint}")


async def show(context: Context) -> int:
    """Show a page's status, headers, age and text"""
    ref, entry = await stored_page(context)
    if context.opts.raw:
        sys.stdout.buffer.write(entry.body)
        return 0
    response, age = convert.to_response(entry), time.time() - entry.validated
    text = response.text if isinstance(response, TextResponse) else None
    fields: dict[str, Any] = {
        "url": entry.url,
        "method": entry.method,
        "status": entry.status,
        "stored": timestamp(entry.stored),
        "validated": timestamp(entry.validated),
    }
    expired, variant = context.catalog.is_expired(entry), describe_variant(entry)
    if context.opts.json:
        more: dict[str, Any] = {
            "age_secs": round(age, 3),
            "expired": expired,
            "headers": entry.headers,
        }
        more |= {"key": ref.key.hex(), "variant": variant}
        print(json.dumps(fields | more | {"text": text}))
        return 0
    if variant:
        fields["entry"] = f"[{short_id(ref.key)}] {variant}"
    print_fields(fields | {"age": f"{duration(age)} ({'expired' if expired else 'fresh'})"})
    headers = (f"{name}: {visible.header_text(value)}" for name, value in entry.headers)
    print("", *map(printable, headers), "", sep="\n")
    if text is None:
        print(f"({len(entry.body):,} bytes that are not text. --raw gives them.)")
    else:
        print(printable(text.replace("\r\n", "\n"), keep="\n\t"))
    return 0


async def explain(context: Context) -> int:
    """Say what a crawl would do for a URL, and which rule decides"""
    explanation = await explain_page(context.catalog, await question_of(context))
    (url, decision, _, found), lines = explanation, reasons_for(explanation)
    result: dict[str, Any] = {"url": url, "action": decision.action}
    result |= {"rule": decision.rule, "age_secs": None, "lifetime_secs": None}
    if found and (entry := found.entry):
        seconds = lifetime_of(explanation)
        result["age_secs"] = round(time.time() - entry.validated, 3)
        result["lifetime_secs"] = None if seconds == math.inf else seconds
        if evidence := decision.evidence:
            result["estimate"] = {
                "changes_a_day": estimate.changes_a_day(evidence),
                "watched_secs": evidence.last_seen - evidence.first_seen,
                "changes": list(map(timestamp, evidence.changes)),
            }
        result |= {"key": found.ref.key.hex(), "variant": describe_variant(entry)}
        if result["variant"]:
            lines.append(f"It is the entry [{short_id(found.ref.key)}] {result['variant']}.")
    context.report(result, *lines)
    return 0


def _meta(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError("write it as NAME=VALUE")
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, value
