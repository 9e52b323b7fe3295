"""Read lists, names and numbers from the lines under a label."""

import re
from collections.abc import Iterable, Iterator

_OPENING, _CLOSING = "(（[【《", ")）]】》"
_NOTHING = {"", "N/A", "n/a", "无", "暂无", "未知", "不详", "更多", "更多...", "更多…"}
_CHINESE = re.compile("[\u3400-\u9fff]")
_LATIN = re.compile("[A-Za-z]{2}")

_YEAR = re.compile(r"(?<!\d)(?:18|19|20|21)\d\d(?!\d)")
_RATING = re.compile(r"(?<![\d.,/])(\d{1,2}(?:[.,]\d{1,2})?) ?(?:[/／] ?10(?!\d)|分(?!钟))")
_BARE_RATING = re.compile(r"(\d{1,2}(?:[.,]\d{1,2})?)(?= ?[(（]| from|$)")
_VOTES = re.compile(
    r"(?<![\d.,/／])(\d{1,3}(?:[,.， ]\d{3}){1,3}|\d{1,12}) ?(?:users?|votes?|人|票)", re.IGNORECASE
)
_ROLE = re.compile(r"\.{3}|…|[ (（]饰演?[ :：]| 饰$|[(（]配音[)）]")
_COMMA = re.compile(r",(?! ?[JS]r\b)")
_BETWEEN_WORDS = re.compile(rf"(?<={_CHINESE.pattern}{{2}}) (?={_CHINESE.pattern}{{2}})")
_BEFORE_CHINESE = re.compile(rf" (?={_CHINESE.pattern})")


def titles(lines: list[str]) -> list[str]:
    """Only a slash parts titles, since they hold commas and spaces of their own."""
    return _tidy(part for line in lines for part in _split(line, "/／"))


def terms(lines: list[str]) -> list[str]:
    """Regions, genres or languages."""
    parts = (part for line in lines for part in _split(line, "/／,，、|;；"))
    return _tidy(word for part in parts for word in _BETWEEN_WORDS.split(part))


def people(lines: list[str]) -> list[str]:
    """Names as they are written, often Chinese and then Latin, without the parts played."""
    # With one person to a line, a slash after the name is between two of their parts.
    entries = (_ROLE.split(line, maxsplit=1)[0] if len(lines) > 1 else line for line in lines)
    parts = (part for line in entries for part in _split(_COMMA.sub("，", line), "/／，、|;；"))
    names = (_ROLE.split(part, maxsplit=1)[0].strip() for part in parts)
    return _tidy(name for text in names for name in _side_by_side(text))


def year(lines: list[str]) -> int | None:
    match = _YEAR.search(" ".join(lines))
    return int(match[0]) if match else None


def rating(lines: list[str]) -> tuple[float | None, int | None]:
    """The mark out of ten and the number of votes."""
    text = " ".join(lines)
    mark = _RATING.search(text) or _BARE_RATING.match(text)
    value = float(mark[1].replace(",", ".")) if mark else 0
    if not mark or not 0 < value <= 10:  # The sites write 0/10 for a film that nobody has rated.
        return None, None
    votes = _VOTES.search(text, mark.end())
    return value, int(re.sub(r"\D", "", votes[1])) if votes else None


def _side_by_side(text: str) -> list[str]:
    """Part names that only spaces separate: each starts with its Chinese form."""
    first, *others = _BEFORE_CHINESE.split(text)
    if len(first) == 1 or not _CHINESE.match(first):  # Padded like a label, or Latin form first.
        return [text]
    # In "Chinese Latin Chinese" the last word is the part played, and no further person.
    if len(others) == 1 and _LATIN.search(first) and not _LATIN.search(others[0]):
        return [first]
    return [first, *others]


def _split(line: str, separators: str) -> Iterator[str]:
    """Split a line, but not within brackets: 霓裳魅影(港/台) is one title."""
    if line in _NOTHING:
        return
    # A bracket that is never closed must not swallow the rest of the line.
    last_closing = max(map(line.rfind, _CLOSING))
    depth = start = 0
    for at, character in enumerate(line):
        if character in _OPENING:
            depth += 1
        elif character in _CLOSING:
            depth = max(depth - 1, 0)
        elif character in separators and (not depth or at > last_closing):
            yield line[start:at]
            start = at + 1
    yield line[start:]


def _tidy(values: Iterable[str]) -> list[str]:
    return [value for value in dict.fromkeys(map(str.strip, values)) if value not in _NOTHING]
