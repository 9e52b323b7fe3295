import pytest

from crawlproj.parsing.title import page_title


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<title>\n  Salt &amp;\tpepper&nbsp; </title>", "Salt & pepper"),
        ("<TITLE>First</TITLE><title>Second</title>", "First"),
        ("<svg><title>Icon</title></svg><title>Page</title>", "Page"),
        ("<svg><title>Icon</title></svg>", None),
        ("<!-- <title>Old</title> --><p>Text", None),
        ("<title> </title>", None),
        ("", None),
    ],
)
def test_finds_the_title(html, expected):
    assert page_title(html.encode()) == expected


def test_repairs_the_charset():
    page = "<meta charset=gb2312><title>囧途邮差</title>".encode("gbk")
    assert page_title(page, "text/html; charset=iso-8859-1") == "囧途邮差"
