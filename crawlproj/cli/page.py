"""`cache show` and `cache explain`."""

import json
import math
import sys
import time
from typing import Any

from scrapy.http import TextResponse

from crawlproj.cache import convert, policy
from crawlproj.cache.query.page import explain_page, find_page
from crawlproj.cli.context import Context
from crawlproj.cli.output import print_fields, timestamp
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import duration, printable, redact

_ACTIONS = {
    "hit": "hit: the page is served from the cache",
    "revalidate": "revalidation: the site is asked whether the page has changed",
    "miss": "miss: the page is downloaded",
}


async def show(context: Context) -> int:
    """Show a page's status, headers, age and text"""
    catalog, url = context.catalog, context.opts.page
    entry = await find_page(catalog, url, context.opts.header)
    context.status.clear()
    if entry is None:
        raise SetupError(f"{redact(url)} is not in the cache at {catalog.store.name}")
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
    expired = catalog.is_expired(entry)
    if context.opts.json:
        more = {"age_secs": round(age, 3), "expired": expired, "headers": entry.headers}
        print(json.dumps(fields | more | {"text": text}))
        return 0
    print_fields(fields | {"age": f"{duration(age)} ({'expired' if expired else 'fresh'})"})
    print("", *(printable(f"{name}: {value}") for name, value in entry.headers), "", sep="\n")
    if text is None:
        print(f"({len(entry.body):,} bytes that are not text. --raw gives them.)")
    else:
        print(printable(text.replace("\r\n", "\n"), keep="\n\t"))
    return 0


async def explain(context: Context) -> int:
    """Say what a crawl would do for a URL, and which rule decides"""
    url, decision, rules, entry = await explain_page(
        context.catalog, context.opts.page, context.opts.header
    )
    result: dict[str, Any] = {"url": url, "action": decision.action}
    result |= {"rule": decision.rule, "age_secs": None, "lifetime_secs": None}
    verdict = _ACTIONS[decision.action]
    if rules.offline and decision.action == "miss":
        verdict = "miss: the page is lost, since HTTPCACHE_IGNORE_MISSING is on"
    lines = [verdict, f"Decided by: {decision.rule}"]
    if entry:
        age, (seconds, _) = time.time() - entry.validated, policy.lifetime(rules, entry.url)
        lasting = "ever" if seconds == math.inf else duration(seconds)
        result |= {
            "age_secs": round(age, 3),
            "lifetime_secs": seconds if lasting != "ever" else None,
        }
        lines.append(f"The stored copy is {duration(age)} old, and copies are fresh for {lasting}.")
    if decision.fallback:
        lines.append("If the site fails, the stored copy is served as stale.")
    context.report(result, *lines)
    return 0
