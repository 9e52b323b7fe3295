"""Makes a request conditional for one passage through the downloader."""

from scrapy import Request

from crawlproj.cache import policy
from crawlproj.cache.entry import Entry
from crawlproj.cache.notes import note, notes_of

_CONDITIONAL = ("If-None-Match", "If-Modified-Since")


def add_validators(request: Request, entry: Entry) -> None:
    ours = policy.validators(entry)
    for name in _CONDITIONAL:
        # A 304 to the spider's own validator would say nothing about our copy.
        value = request.headers.get(name)
        if value is not None and value.decode("latin-1") != ours.get(name):
            return
    request.headers.update({name: value.encode("latin-1") for name, value in ours.items()})
    note(request, has_validators=True)  # They must be taken off any copy of the request too.


def remove_validators(request: Request) -> bool:
    if not notes_of(request).get("has_validators"):
        return False
    note(request, has_validators=False)
    for name in _CONDITIONAL:
        request.headers.pop(name, None)
    return True
