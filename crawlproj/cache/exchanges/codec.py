"""Turns a run's records into bytes, and back. docs/formats.md describes the layout."""

import json
from dataclasses import asdict
from typing import Any, get_args

from crawlproj.cache.entry import KEY_SIZE
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.exchanges.records import (
    NAME_SIZE,
    Call,
    Exchange,
    ExchangeOutcome,
    Parent,
    Part,
)

PART_ID_SIZE = 6
# A row starts with the key and the body's name. They don't compress, so a chunk keeps them apart.
_HASHES = KEY_SIZE + NAME_SIZE
_COUNT_SIZE = 4
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
_OUTCOMES = get_args(ExchangeOutcome)
_to_json = json.JSONEncoder(separators=(",", ":"), default=str).encode
_from_json = json.JSONDecoder().decode


def encode_row(exchange: Exchange, part: Part) -> bytes:
    """Times are milliseconds, and a parent in the same part is a distance, to keep rows short."""
    parent_part, _, parent_number = exchange.parent.exchange.partition(".")
    is_near = parent_part == part.id
    response = dict(exchange.response)
    headers = response.pop("headers", [])
    if response.get("response_url") == exchange.url:
        del response["response_url"]
    line = [
        exchange.number,
        exchange.number - int(parent_number) if is_near else exchange.parent.exchange,
        exchange.parent.position,
        round((exchange.time - part.started) * 1000),
        round((exchange.time - exchange.validated) * 1000) if exchange.key else 0,
        exchange.body_size,
        exchange.outcome,
        exchange.is_delivered,
        exchange.is_refusal,
        exchange.retries,
        exchange.error,
        "" if exchange.key.startswith(exchange.fingerprint) else exchange.fingerprint.hex(),
        exchange.traits,
        exchange.ignored,
        exchange.call,
        response,
        exchange.method,
        exchange.url,
        headers,
    ]
    return (exchange.key + exchange.body_name).ljust(_HASHES, b"\0") + _to_json(line).encode()


def decode_row(row: bytes, part: Part) -> Exchange:
    with _Checked():
        line = _from_json(row[_HASHES:].decode())
        number, parent, position, time, age, size, outcome, is_delivered, is_refusal, *rest = line
        retries, error, fingerprint, traits, ignored, call, response, method, url, headers = rest
        callback, meta, own_data = call
        if outcome not in _OUTCOMES:
            raise ValueError(f"no outcome is called {outcome!r}")
        parent = parent if isinstance(parent, str) else f"{part.id}.{number - parent}"
        exchange = Exchange(
            part=part.id,
            number=int(number),
            parent=Parent(parent, int(position)),
            method=str(method),
            url=str(url),
            fingerprint=bytes.fromhex(fingerprint) or row[:NAME_SIZE],
            traits=_texts(traits),
            ignored=str(ignored),
            call=Call(str(callback), dict(meta), str(own_data)),
            retries=int(retries),
            time=part.started + time / 1000,
            outcome=outcome,
            is_delivered=bool(is_delivered),
            is_refusal=bool(is_refusal),
            error=str(error),
        )
        if response:
            exchange.key, exchange.body_name = row[:KEY_SIZE], row[KEY_SIZE:_HASHES]
            exchange.validated, exchange.body_size = exchange.time - age / 1000, int(size)
            exchange.response = {
                "status": int(response["status"]),
                "headers": [(str(name), str(value)) for name, value in headers],
                "flags": list(map(str, response["flags"])),
                "response_url": str(response.get("response_url", url)),
                "kind": str(response["kind"]),
                "step": str(response["step"]),
                "encoding": _optional_text(response["encoding"]),
                "protocol": _optional_text(response["protocol"]),
                "ip_address": _optional_text(response["ip_address"]),
            }
        return exchange


def ids_of(row: bytes, part: Part) -> tuple[str, str]:
    """That of the exchange, and its parent's. The rest of the row is not read."""
    with _Checked():
        number, parent, *_ = _first_cells(row)
        is_near = not parent.startswith('"')
        parent = f"{part.id}.{int(number) - int(parent)}" if is_near else parent.strip('"')
        return f"{part.id}.{number}", parent


def validated_of(row: bytes, part: Part) -> float:
    with _Checked():
        _, _, _, time, age, _ = _first_cells(row)
        return part.started + int(time) / 1000 - int(age) / 1000


def _first_cells(row: bytes) -> list[str]:
    return row[_HASHES + 1 : _HASHES + 120].decode(errors="replace").split(",", 5)


def key_of(row: bytes) -> bytes:
    return row[:KEY_SIZE]


def body_name_of(row: bytes) -> bytes:
    return row[KEY_SIZE:_HASHES]


def join_rows(rows: list[bytes]) -> bytes:
    hashes, lines = (row[:_HASHES] for row in rows), (row[_HASHES:] for row in rows)
    return len(rows).to_bytes(_COUNT_SIZE) + b"".join(hashes) + b"\n".join(lines)


def split_rows(chunk: bytes) -> list[bytes]:
    end = _COUNT_SIZE + int.from_bytes(chunk[:_COUNT_SIZE]) * _HASHES
    with _Checked():
        pairs = zip(range(_COUNT_SIZE, end, _HASHES), chunk[end:].splitlines(), strict=True)
        return [chunk[start : start + _HASHES] + line for start, line in pairs]


def encode_part(part: Part) -> bytes:
    return _to_json(asdict(part)).encode()


def decode_part(data: bytes) -> Part:
    with _Checked():
        said = _from_json(data.decode())
        if len(bytes.fromhex(said["id"])) != PART_ID_SIZE:
            raise ValueError("its id has the wrong length")
        return Part(
            id=said["id"],
            run=str(said["run"]),
            spider=str(said["spider"]),
            arguments=None if said["arguments"] is None else _texts(said["arguments"]),
            attributes=_texts(said["attributes"]),
            plan=str(said["plan"]),
            depth_limit=int(said["depth_limit"]),
            started=float(said["started"]),
            ended=float(said["ended"]),
            order=float(said["order"]),
            imported=float(said["imported"]),
            reason=str(said["reason"]),
            exchanges=int(said["exchanges"]),
            has_gaps=bool(said["has_gaps"]),
            has_strangers=bool(said["has_strangers"]),
            volatile_arguments=[str(name) for name in said["volatile_arguments"]],
            sites=_texts(said["sites"]),
            pipelines={name: bool(changed) for name, changed in said["pipelines"].items()},
        )


def _texts(values: dict[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in values.items()}


def _optional_text(value: object) -> str | None:
    return None if value is None else str(value)


class _Checked:
    """A class, since a generator would take a fifth of the time to read a row."""

    def __enter__(self) -> None:
        return

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _UNREADABLE):
            raise CacheDamaged(f"an unreadable record of a run ({error})") from None
