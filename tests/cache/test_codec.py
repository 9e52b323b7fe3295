import gzip
import random
import re
import zlib
from dataclasses import replace

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.storage import Storage, codec
from crawlproj.cache.storage.codec import Dictionary
from crawlproj.cache.stores.paths import page_path
from crawlproj.cache.unpack import BrokenBody, OversizedBody, unpack
from crawlproj.utils.text import printable
from tests.support import stores
from tests.support.fuzz import EXAMPLES, chances, damaged, seeded

KEY = b"k" * 20
times = st.floats(0, 4e9)
entries = st.builds(
    Entry,
    url=st.text(),
    response_url=st.text(),
    status=st.integers(100, 599),
    headers=st.lists(st.tuples(st.text(), st.text())),
    vary=st.dictionaries(st.text(), st.text()),
    stored=times,
    validated=times,
    body=st.binary(),
)
dictionaries = st.none() | st.builds(Dictionary, st.binary())


def encode(entry, dictionary, plain):
    payload = codec.payload(entry)
    if plain:
        return codec.seal_plain(KEY, payload)
    frame, name = codec.compressor(dictionary)(payload), dictionary.name if dictionary else b""
    return codec.seal_packed(KEY, frame, len(payload), name)


@seeded
@given(entries, dictionaries, st.booleans())
def test_an_entry_survives(entry, dictionary, plain):
    blob = encode(entry, dictionary, plain)
    assert codec.check(KEY, blob)[0] == (dictionary.name if dictionary and not plain else b"")
    assert codec.decode(blob, dictionary) == entry


@pytest.mark.fuzz
def test_any_mix_of_fields_and_their_defaults_survives():
    chance, text = random.Random(1), 'a\n"\ud800'
    values = {name: [text] for name in codec.FIELDS} | {
        **dict.fromkeys(("stored", "validated", "ended", "lastmod"), (0, 0.1, 4e9 / 3)),
        **dict.fromkeys(("sightings", "changes"), ([0.1, 4e9 / 3],)),
        **dict.fromkeys(("anonymous", "failed", "outdated"), (False, True)),
        **dict.fromkeys(("status", "repeats"), (0, 404)),
        "headers": [[(text, text)] * 2],
        "vary": [{text: text}],
        "traits": [None, {text: text}],
        "flags": [["partial"]],
    }
    for _ in range(EXAMPLES):
        names = chance.sample(codec.FIELDS, chance.randrange(len(codec.FIELDS)))
        entry = replace(stores.entry("u"), **{name: chance.choice(values[name]) for name in names})
        assert codec.decode(encode(entry, None, chance.random() < 0.5), None) == entry


@seeded
@given(entries, dictionaries, st.booleans(), chances)
def test_any_damage_and_any_other_key_is_noticed(entry, dictionary, plain, chance):
    blob = encode(entry, dictionary, plain)
    for key, data in ((KEY, damaged(blob, chance)), (b"x" * 20, blob)):
        with pytest.raises(CacheDamaged):
            codec.check(key, data)


@seeded
@given(st.binary(), st.booleans(), st.integers(0, 2**64 - 1))
def test_nonsense_with_a_right_checksum_is_damage(data, plain, size):
    blob = codec.seal_plain(KEY, data) if plain else codec.seal_packed(KEY, data, size, b"")
    with pytest.raises(CacheDamaged):
        codec.decode(blob, None)


@seeded
@given(st.binary(min_size=1), chances)
def test_a_damaged_dictionary_is_never_used(content, chance):
    dictionary = Dictionary(content)
    try:
        read = Dictionary.decode(dictionary.name, damaged(dictionary.encoded, chance)).content
    except CacheDamaged:
        read = None
    assert read in (None, content)


def test_a_site_takes_a_new_dictionary_only_for_a_new_template():
    def page(template, number):
        return random.Random(template).randbytes(2000).hex().encode() + b"%d" % number

    pages = [b"User-agent: *\n" * 50, *(page(t, n) for t in (1, 2, 1) for n in range(60))]

    async def write(store):
        storage = Storage(store)
        return [(await storage.encode(KEY, stores.entry("http://a.test/", p)))[0] for p in pages]

    infos = stores.with_store("memory://", write)
    assert len({info.dictionary for info in infos[10:60] + infos[90:]}) == 2
    assert max(info.stored_size for info in infos[10:60] + infos[90:]) < 150


@seeded
@given(st.lists(st.sampled_from(["..", ".", "CON", "nul.txt", "a.", "%2e%2e", "%5c"]) | st.text()))
def test_page_paths_are_legal_everywhere_and_stay_in_the_folder(segments):
    path = page_path(Ref(KEY, "http://a.test:81/" + "/".join(segments)))
    assert len(str(path)) <= 190 and not path.is_absolute()
    for name in path.parts:
        assert not re.search(r'[<>:"\\|?*\x00-\x20]|^\.|\.$|^(con|prn|aux|nul)(\.|$)', name, re.I)
        assert len(name.encode()) <= 255


@seeded
@given(st.text())
def test_printable_text_holds_no_control_character(text):
    assert not re.search("[\x00-\x1f\x7f-\x9f]", printable(text + "\x1b[2J\x9b"))


PACKERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data, wbits=-15),
    "br": brotli.compress,
    "zstd": codec.zstd.compress,
    "gzip, br": lambda data: brotli.compress(gzip.compress(data), quality=1),
}


@pytest.mark.parametrize("coding", PACKERS)
def test_unpacking_is_whole_strict_and_bounded(coding):
    chance = random.Random(1)
    body = chance.randbytes(40_000) + bytes(3_000_000) + chance.randbytes(100)
    packed = PACKERS[coding](body)
    assert unpack(packed, coding, 0) == (body, "")
    with pytest.raises(OversizedBody):
        unpack(packed, coding, 2_000_000)
    for length in [len(packed) - 1, *chance.sample(range(1, len(packed)), 20)]:
        with pytest.raises(BrokenBody):
            unpack(packed[:length], coding, 0)


def test_gzip_members_stray_bytes_and_unknown_codings():
    assert unpack(gzip.compress(b"a") + gzip.compress(b"b") + b"\n", "gzip", 0) == (b"ab", "")
    assert unpack(gzip.compress(b"a"), "utf-8, gzip", 0) == (b"a", "utf-8")
