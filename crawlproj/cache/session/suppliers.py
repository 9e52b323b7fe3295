"""Finds the earlier response that has supplied one of a request's values."""

from collections import deque
from dataclasses import dataclass

from cachetools import LRUCache
from scrapy import Request
from scrapy.http import Response

from crawlproj.cache.keys.words import digest
from crawlproj.cache.notes import Notes, notes_of
from crawlproj.cache.session import places
from crawlproj.cache.session.stored_pages import StoredPage, StoredPages
from crawlproj.cache.session.tokens import Token, Value, tokens_of

_RECENT_PAGES, _RECENT_ACTIONS = 16, 8
_LARGEST_RECENT_PAGE = 1_000_000
_KNOWN_VALUES = 1000


@dataclass(slots=True)
class Delivered:
    """A response that the spider was given."""

    request: Request
    response: Response
    name: str  # The same in every run.
    notes: Notes  # Those of the request, before its answer.
    is_action: bool
    is_stored: bool  # Whether the site was not asked for it.
    is_form: bool  # Whether an action that is built from it needs a download of it.
    stored_page: StoredPage | None = None

    def as_stored_page(self, pages: StoredPages) -> str:
        """Its id, or nothing for a download."""
        if self.is_stored and not self.stored_page:
            self.stored_page = pages.add(self.request, self.notes)
        return self.stored_page.id if self.stored_page else ""


class Suppliers:
    """A spider may keep a token in an attribute, so the last few responses are searched too."""

    def __init__(self, pages: StoredPages) -> None:
        self._pages = pages
        self.recent: deque[Delivered] = deque(maxlen=_RECENT_PAGES)
        self._actions: deque[Delivered] = deque(maxlen=_RECENT_ACTIONS)
        self._known: LRUCache[str, tuple[Token | None, StoredPage | None]] = LRUCache(_KNOWN_VALUES)

    def note(self, delivered: Delivered) -> None:
        if len(delivered.response.body) <= _LARGEST_RECENT_PAGE:
            self.recent.append(delivered)
            if delivered.is_action:
                self._actions.append(delivered)

    def tokens(self, values: list[Value], parent: Delivered | None) -> list[Token]:
        found = ((value, self._supplied(value, parent)) for value in values)
        return [token._replace(part=value.part, name=value.name) for value, token in found if token]

    def _supplied(self, value: Value, parent: Delivered | None) -> Token | None:
        for token in tokens_of(parent.request) if parent else ():
            if token.text == value.text and token.has_sign == value.has_sign:
                return token
        key = f"{value.has_sign} {value.text}"
        known, _ = self._known.get(key, (None, None))
        if known and known.is_from_action:  # Later pages only repeat it.
            return known
        found = self._from(parent, value) if parent else None
        if not found and key in self._known:
            return known
        for earlier in () if found else (*reversed(self._actions), *reversed(self.recent)):
            if earlier is not parent and (found := self._from(earlier, value)):
                break
        self._known[key] = found, self._pages.get(found.page) if found else None
        return found

    def _from(self, delivered: Delivered, value: Value) -> Token | None:
        if not (place := places.place_of(delivered.response, value.text)):
            return None
        return Token(
            value.part,
            value.name,
            value.text,
            value.has_sign or places.is_beside_a_password(delivered.response, value.text),
            digest(delivered.name, place.field or place.lead),
            delivered.is_action,
            list(place),
            notes_of(delivered.request).get("entry", []),
            delivered.as_stored_page(self._pages),
        )
