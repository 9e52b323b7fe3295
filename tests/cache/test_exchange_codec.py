import random
from dataclasses import replace

import pytest
from scrapy.exceptions import DownloadFailedError, DownloadTimeoutError

from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.exchanges import codec, failures
from crawlproj.cache.exchanges.records import Call, Exchange, Parent, Part

PART = Part(
    id="0123456789ab",
    run="run",
    spider="s\udc80",
    arguments=None,
    attributes={"a": "b"},
    plan="p",
    depth_limit=0,
    started=1_700_000_000,
    ended=1_700_000_001,
    pipelines={"a.B": True},
)


def random_exchange(chance):
    def text():
        return "".join(chance.choices('ab\n\r"\\.\0\x85é\u2028\udc80', k=chance.randrange(6)))

    exchange = Exchange(
        part=PART.id,
        number=chance.randrange(10**6),
        parent=Parent(
            chance.choice(["", "?", f"{PART.id}.7", "ffffffffffff.3"]), chance.randrange(3)
        ),
        method=chance.choice(["GET", "POST"]),
        url=text(),
        fingerprint=chance.randbytes(8),
        traits={text(): text() for _ in range(chance.randrange(3))},
        call=Call(text(), {"depth": chance.randrange(9)}, text()),
        time=PART.started + chance.randrange(-50, 10**5) / 8,
        outcome="failed",
        error=text(),
    )
    if chance.random() < 0.2:
        return exchange
    response = {"status": chance.randrange(100, 600), "flags": [], "kind": "html", "step": text()}
    response |= {"headers": [(text(), text()) for _ in range(chance.randrange(4))]}
    response |= {"response_url": chance.choice([exchange.url, text()])}
    response |= {
        name: chance.choice([None, text()]) for name in ("encoding", "protocol", "ip_address")
    }
    return replace(
        exchange,
        outcome="stale",
        key=chance.choice([exchange.fingerprint, b"\n" * 8]) + chance.randbytes(12),
        body_name=chance.randbytes(8),
        body_size=chance.randrange(10**9),
        validated=exchange.time - chance.randrange(10**6) / 8,
        response=response,
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_chunk_gives_its_exchanges_back(seed):
    chance = random.Random(seed)
    exchanges = [random_exchange(chance) for _ in range(chance.randrange(60))]
    chunk = codec.join_rows([codec.encode_row(exchange, PART) for exchange in exchanges])
    assert [codec.decode_row(row, PART) for row in codec.split_rows(chunk)] == exchanges
    assert codec.decode_part(codec.encode_part(PART)) == PART


@pytest.mark.fuzz
def test_any_change_gives_records_or_is_named_as_damage():
    chance, refused = random.Random(1), 0
    chunk = codec.join_rows([codec.encode_row(random_exchange(chance), PART) for _ in range(3)])
    for _ in range(2000):
        data, part = bytearray(chunk), bytearray(codec.encode_part(PART))
        for each in (data, part):
            each[chance.randrange(len(each))] = chance.choice(b'[]{}",:0n\n\xff')
        try:
            codec.decode_part(bytes(part))
            for row in codec.split_rows(bytes(data)):
                codec.decode_row(row, PART)
        except CacheDamaged:
            refused += 1
    assert refused > 500


def test_a_failure_comes_back_as_its_class_and_imports_nothing():
    error = failures.exception_for(failures.encode_failure(DownloadTimeoutError("after 3 s")))
    assert (type(error), str(error)) == (DownloadTimeoutError, "after 3 s")
    for stored in ("this:s", "os:system ls", "builtins:SystemExit 0", ""):
        assert type(failures.exception_for(stored)) is DownloadFailedError
