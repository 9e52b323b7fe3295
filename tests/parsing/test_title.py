import pytest

from crawlproj.parsing.title import page_title


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<title>\n  Salt &amp;\tpepper&nbsp; </title>", "Salt & pepper"),
        ("<TITLE>First</TITLE><title>Second</title>", "First"),
        ("<svg><title>Icon</title></svg><title>Page</title>", "Page"),
        ("<svg><title>Icon</title></svg>", None),
        ("<template><title>Unused</title></template><title>Page</title>", "Page"),
        ("<title></title><title>Second</title>", "Second"),
        ("<!-- <title>Old</title> --><p>Text", None),
        ("<title> </title>", None),
        ("<!-- </title> --><script>'</title>'</script><title>Late</title>", "Late"),
        ("", None),
    ],
)
def test_finds_the_title(html, expected):
    assert page_title(html) == expected
