"""Queued requests as versioned JSON. The functions are the serializer that scrapy-redis takes."""

import inspect
import json
from typing import Any

from scrapy import Request, Spider
from scrapy.utils.request import request_from_dict

VERSION = 1
_TAG = "$"
_CLASSES = {
    "scrapy.http.request.form.FormRequest",
    "scrapy.http.request.json_request.JsonRequest",
}
_SCALARS = (str, int, float, bool, type(None))


class Unencodable(ValueError):
    """A request holds something that is not plain data."""


class Undecodable(ValueError):
    """Queued bytes are damaged, or name something that this spider doesn't have."""


def dumps(fields: dict[str, Any]) -> bytes:
    """Encode the result of `Request.to_dict`."""
    if fields.get("_class") not in {None, *_CLASSES}:
        raise Unencodable(f"the request's class, {fields['_class']}, can't be queued")
    try:
        encoded = {name: _encode(value, name) for name, value in fields.items() if value}
    except RecursionError:
        raise Unencodable("the request's meta or cb_kwargs is nested too deeply") from None
    return json.dumps({"version": VERSION, **encoded}, separators=(",", ":")).encode()


def loads(data: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(data, object_hook=_decode)
        version = fields.pop("version")
        known_class = fields.get("_class") in {None, *_CLASSES}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Undecodable(f"a queued request is damaged ({error})") from None
    if version != VERSION:
        raise Undecodable(f"a queued request has format version {version!r}, not {VERSION}")
    if not known_class:  # Scrapy would import whatever the data names.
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


def _encode(value: Any, place: str) -> Any:
    # By exact type, since a subclass would come back as something else.
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is bytes:
        return {_TAG: "bytes", "value": value.decode("latin-1")}
    if kind is list:
        return [_encode(element, place) for element in value]
    if kind is tuple:
        return {_TAG: "tuple", "value": [_encode(element, place) for element in value]}
    if kind is dict:
        pairs = [[_encode(k, place), _encode(v, f"{place}[{k!r}]")] for k, v in value.items()]
        if _TAG not in value and all(type(key) is str for key in value):
            return dict(pairs)
        return {_TAG: "dict", "value": pairs}
    raise Unencodable(
        f"{place} holds a {kind.__name__}, which can't be queued. Use None, numbers, text, "
        "bytes, lists, tuples and dicts"
    )


def _decode(fields: dict[str, Any]) -> Any:
    match fields.get(_TAG):
        case None:
            return fields
        case "bytes":
            return fields["value"].encode("latin-1")
        case "tuple":
            return tuple(fields["value"])
        case "dict":
            return dict(fields["value"])
    raise ValueError("unknown tag")
