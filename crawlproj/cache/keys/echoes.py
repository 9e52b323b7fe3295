"""Keeps an ignored value out of the answer that repeats it, as a link to the next page does."""

import re
from dataclasses import replace
from urllib.parse import quote_plus

from crawlproj.cache.entry import Entry

_LONG = 12
_PLACEHOLDER = re.compile(r"\{ignored(?:-quoted)?:([^{}]+)\}")


def hide(entry: Entry, ignored: dict[str, str]) -> Entry:
    """Put a placeholder wherever the answer repeats one of the request's ignored values."""
    for name, value in ignored.items():
        for form, placeholder in _forms(name, value):
            # A short value or a number could be there by chance, unless it follows its name.
            lead = "" if len(form) >= _LONG and not form.replace(".", "").isdigit() else f"{name}="
            if len(form) >= 4:
                entry = _edited(entry, lead + form, lead + placeholder, whole_words=bool(lead))
    return entry


def restore(entry: Entry, ignored: dict[str, str]) -> Entry:
    """Put this request's values in, as the site would have."""
    for name, value in ignored.items():
        for form, placeholder in _forms(name, value):
            entry = _edited(entry, placeholder, form)
    return entry


def lacks_a_value(entry: Entry, ignored: dict[str, str]) -> bool:
    """Whether the answer repeated a value that this request doesn't have."""
    texts = [entry.body.decode("latin-1"), entry.response_url, *(v for _, v in entry.headers)]
    return any(name not in ignored for text in texts for name in _PLACEHOLDER.findall(text))


def _forms(name: str, value: str) -> list[tuple[str, str]]:
    value = value.removeprefix("Bearer ")
    return [
        (value, f"{{ignored:{name}}}"),
        (quote_plus(value, errors="replace"), f"{{ignored-quoted:{name}}}"),
    ]


def _edited(entry: Entry, old: str, new: str, *, whole_words: bool = False) -> Entry:
    if not old.isascii() or not new.isascii():
        return entry
    pattern = re.compile(
        rf"(?<![\w-]){re.escape(old)}(?![\w.-])" if whole_words else re.escape(old), re.ASCII
    )

    def edit(text: str) -> str:
        return pattern.sub(lambda _: new, text) if old in text else text

    has_it = entry.kind != "binary" and old.encode() in entry.body
    return replace(
        entry,
        response_url=entry.url if entry.response_url == entry.url else edit(entry.response_url),
        headers=[(name, edit(value)) for name, value in entry.headers],
        body=edit(entry.body.decode("latin-1")).encode("latin-1") if has_it else entry.body,
    )
