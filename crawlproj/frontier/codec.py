"""Queued requests as versioned JSON. The functions are the serializer that scrapy-redis takes."""

import inspect
import json
from contextlib import suppress
from typing import Any

from scrapy import Request, Spider
from scrapy.utils.request import request_from_dict

from crawlproj.utils import encoding
from crawlproj.utils.encoding import Unencodable

__all__ = ["Undecodable", "Unencodable", "dumps", "loads", "to_request"]

VERSION = 2


class Undecodable(ValueError):
    """Queued bytes are damaged, or name something that this spider doesn't have."""


def dumps(fields: dict[str, Any]) -> bytes:
    """Encode the result of `Request.to_dict`, in the lowest version that can hold it."""
    if not _is_known_class(fields):
        raise Unencodable(f"the request's class, {fields['_class']}, can't be queued")
    kinds: set[str] = set()
    try:
        encoded = {name: encoding.encode(v, name, kinds) for name, v in fields.items() if v}
    except RecursionError:
        raise Unencodable("the request's meta or cb_kwargs is nested too deeply") from None
    except (TypeError, AttributeError, LookupError) as error:  # Scrapy's engine would hang on it.
        raise Unencodable(f"the request's meta or cb_kwargs can't be queued: {error}") from None
    version = 1 if kinds <= encoding.FIRST_KINDS else VERSION
    return json.dumps({"version": version, **encoded}, separators=(",", ":")).encode()


def loads(data: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(data, object_hook=encoding.decode)
        version = fields.pop("version")
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise Undecodable(f"a queued request can't be read ({error})") from None
    if version not in (1, VERSION):
        raise Undecodable(f"a queued request has format version {version!r}, not {VERSION}")
    if not _is_known_class(fields):  # Scrapy would import whatever the data names.
        raise Undecodable("a queued request names an unknown class")
    return dict(fields)


def to_request(fields: dict[str, Any], spider: Spider) -> Request:
    for role in ("callback", "errback"):
        name = str(fields.get(role, ""))
        if name and (name.startswith("__") or not inspect.ismethod(getattr(spider, name, None))):
            raise Undecodable(f"a queued request's {role}, {name!r}, is no method of the spider")
    try:
        return request_from_dict(fields, spider=spider)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise Undecodable(f"a queued request is damaged ({error})") from None


def _is_known_class(fields: dict[str, Any]) -> bool:
    if "_class" not in fields:
        return True
    with suppress(ValueError):
        module, _, name = str(fields["_class"]).rpartition(".")
        return issubclass(encoding.loaded_class(f"{module}:{name}"), Request)
    return False
