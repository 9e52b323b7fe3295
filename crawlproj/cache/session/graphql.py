"""Tells a GraphQL query from a mutation."""

import json
import re
from contextlib import suppress
from typing import Any, Literal

from scrapy import Request

from crawlproj.cache.keys import fields

Operation = Literal["", "query", "mutation"]

# Strings and comments are matched whole, so that nothing in them counts (GraphQL §2.1).
_TOKEN = re.compile(r'"""(?:\\"""|.)*?"""|"(?:\\.|[^"\\])*"|#[^\n\r]*|[_A-Za-z]\w*|[{}()@]', re.S)


def operation_of(request: Request) -> Operation:
    """Empty unless all that the request asks is GraphQL. A subscription counts as a mutation."""
    found = {_operation(each.get("query"), each.get("operationName")) for each in _calls(request)}
    if "mutation" in found:
        return "mutation"
    return "query" if found == {"query"} else ""


def _calls(request: Request) -> list[dict[str, Any]]:
    body = request.body
    if (request.headers.get(b"Content-Type") or b"").partition(b";")[0] == b"application/graphql":
        return [{"query": body.decode(errors="replace")}]
    if b"query" not in body and "query=" not in request.url:
        return []
    with suppress(ValueError, RecursionError):
        data = json.loads(body)
        calls = data if isinstance(data, list) else [data]
        return [each if isinstance(each, dict) else {} for each in calls]
    return [dict(fields.all_fields(request))]


def _operation(document: object, chosen: object) -> Operation:
    heads = _definitions(document) if isinstance(document, str) else []
    named = [head for head in heads if head[1:2] == [chosen] and head[0] != "fragment"]
    kinds = {head[0] if head else "query" for head in named or heads} - {"fragment"}
    if not kinds or not kinds <= {"query", "mutation", "subscription"}:
        return ""
    return "query" if kinds == {"query"} else "mutation"


def _definitions(document: str) -> list[list[str]]:
    """The words before each definition's braces. Empty if the text is no GraphQL."""
    heads: list[list[str]] = []
    head: list[str] = []
    depth, last = 0, ""
    for token in _TOKEN.findall(document):
        if token.startswith("#"):
            continue
        if last == "{" and token.startswith('"'):  # As in JSON.
            return []
        if token == "{" and not depth:
            heads.append(head)
            head = []
        if token in ("{", "("):
            depth += 1
        elif token in ("}", ")"):
            depth -= 1
        elif not depth:
            head.append(token)
        last = token
    return [] if depth or head else heads
