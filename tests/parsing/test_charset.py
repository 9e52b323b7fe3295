import codecs
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlproj.parsing.charset import decode, detect
from tests.support.fuzz import seeded

CHINESE = "这个故事发生在一座小城，主人公每天都在等一封信。"
NEEDS_GBK = "囧途上的玥湖與愛情"
LATIN1 = "text/html; charset=iso-8859-1"
UTF8 = "text/html; charset=utf-8"


def page(text, declared=None):
    meta = f'<meta http-equiv="Content-Type" content="text/html; charset={declared}">'
    return f"<html><head>{meta if declared else ''}</head><body><p>{text}</p></body></html>"


@pytest.mark.parametrize("header", ["", "text/html", LATIN1, UTF8, 'text/html; Charset="GB2312"'])
@pytest.mark.parametrize("declared", ["gb2312", "gbk", None])
@pytest.mark.parametrize("codec", ["gb18030", "utf-8"])
def test_chinese_comes_out_right_whatever_is_declared(codec, declared, header):
    html = page(CHINESE + NEEDS_GBK, declared)
    assert decode(html.encode(codec), header) == html
    assert detect(html.encode(codec), header) == codec


@pytest.mark.parametrize(
    ("text", "codec", "declared", "header"),
    [
        ("Müller aß süße Äpfel", "cp1252", None, LATIN1),
        ("Größe “déjà” 5 €", "cp1252", "iso-8859-1", ""),
        ("Un été à Orléans, près de la forêt", "cp1252", None, ""),
        ("café", "cp1252", "utf-8", LATIN1),
        ("café", "utf-8", None, LATIN1),
        ("café", "utf-8", "gb2312", UTF8),
        ("Добрый день, старый друг", "cp1251", "windows-1251", LATIN1),
        ("Добрый день, мой старый друг из города", "cp1251", None, ""),
        ("Добрый день", "koi8-r", "windows-1251", "text/html; charset=koi8-r"),
        ("今日はとても良い天気ですね", "shift_jis", "shift_jis", ""),
        ("今日はとても良い天気ですね", "euc_jp", None, ""),
        ("今日は良い天気", "iso2022_jp", "iso-2022-jp", ""),
        ("오늘은 날씨가 아주 좋습니다", "euc_kr", None, ""),
        ("這個故事發生在小城", "big5", "big5", ""),
        ("小说", "gbk", "gb2312", ""),  # These four bytes are valid UTF-8 too.
        (CHINESE, "utf-16-le", None, "text/html; charset=utf-16"),
        (CHINESE, "utf-8", None, "text/html; charset=utf-16"),
        (CHINESE, "gbk", "nonsense", "text/html; charset=rot13"),
        ("plain", "ascii", "hz-gb-2312", ""),
    ],
)
def test_other_pages_stay_right(text, codec, declared, header):
    html = page(text, declared)
    assert decode(html.encode(codec), header) == html


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_bom_wins_and_is_removed(codec):
    html = page(CHINESE, "gb2312")
    assert decode(f"\ufeff{html}".encode(codec), LATIN1) == html


def damaged(html, codec, junk):
    return junk.join(part.encode(codec) for part in html.split("\ufffd"))


@pytest.mark.parametrize(
    ("text", "junk"),
    [
        ("这个故事\ufffd发生在小城", b"\xff"),
        ("这个故事\ufffd发生在一座小城，主人公在等信。", b"\xb5"),
        ("\ufffd这个故事发生在小城", b"\xd6"),
        ("这个故事发生在\ufffd", b"\xd0"),
        ("故事\ufffd2016年", b"\xd0"),
        ("故事\ufffd \ufffd是一个人Kite", b"\xb7"),
        ("故事\ufffd 张三丟Kite", b"\xb7"),
        ("故事\ufffd 囧途 𠮷 和玥湖", b"\xd0"),
    ],
)
@pytest.mark.parametrize(("declared", "header"), [("gb2312", ""), (None, ""), (None, LATIN1)])
def test_a_broken_gbk_byte_costs_only_itself(text, junk, declared, header):
    html = page(f"{CHINESE}<br>{text}", declared)
    assert decode(damaged(html, "gb18030", junk), header) == html


def test_a_page_cut_in_mid_character():
    html = '<meta charset="gb2312">' + CHINESE
    assert decode(html.encode("gbk")[:-1]) == html[:-1] + "\ufffd"


def test_the_euro_sign_of_windows_gbk():
    assert decode(b"<meta charset=gbk>" + "价格".encode("gbk") + b"\x805").endswith("价格€5")


@pytest.mark.parametrize("declared", ["gb2312", "utf-8", None])
def test_broken_utf8_is_still_utf8(declared):
    html = page(f"{CHINESE}\ufffd{CHINESE}", declared)
    assert decode(damaged(html, "utf-8", "信".encode()[:2])) == html


@seeded
@given(st.integers(0, len(CHINESE)), st.integers(0xA1, 0xFE))
def test_a_stray_byte_anywhere_spares_the_rest_of_the_sentence(at, byte):
    html = page(f"{CHINESE[:at]}\ufffd{CHINESE[at:]}", "gb2312")
    text = decode(damaged(html, "gbk", bytes([byte])))
    assert len(text) == len(html)
    assert text.count("\ufffd") == 1
    # The byte may make as likely a character with half of its neighbour as the true one.
    assert sum(ours != true for ours, true in zip(text, html, strict=True)) <= 3


@seeded
@given(st.text(), st.sampled_from(["", LATIN1, UTF8]))
def test_any_utf8_survives(text, header):
    assert decode(page(text).encode(), header) == page(text)


@seeded
@given(st.sampled_from([b"", b"<meta charset=gb2312>"]), st.binary(), st.text())
def test_any_bytes_and_header_give_text(start, junk, label):
    body, header = start + junk, f"text/html; charset={label}"
    assert codecs.lookup(detect(body, header))
    assert len(decode(body, header)) <= len(body)


def test_recorded_pages_keep_their_text_and_tags(recorded):
    bodies = [page.read_bytes() for page in (recorded / "movies").glob("*/*.html")]
    assert len(bodies) == 13
    for body in bodies:
        text = decode(body, LATIN1)
        assert "电影" in text
        assert text.count("<") == body.count(b"<")
        assert text.count("\ufffd") < len(text) / 500
    bodies = [gzip.decompress(page.read_bytes()) for page in (recorded / "web").glob("*.gz")]
    for body in bodies:
        assert decode(body).count("\ufffd") == body.count("\ufffd".encode())
