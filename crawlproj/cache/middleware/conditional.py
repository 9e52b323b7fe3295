"""Makes a request conditional for one passage through the downloader."""

from scrapy import Request

from crawlproj.cache import policy
from crawlproj.cache.entry import Entry

_CONDITIONAL = ("If-None-Match", "If-Modified-Since")
# In meta, because the headers must be taken off any copy of the request too.
_OUR_HEADERS = "_cache_validators"


def add_validators(request: Request, entry: Entry) -> None:
    ours = policy.validators(entry)
    for name in _CONDITIONAL:
        # A 304 to the spider's own validator would say nothing about our copy.
        value = request.headers.get(name)
        if value is not None and value.decode("latin-1") != ours.get(name):
            return
    request.headers.update({name: value.encode("latin-1") for name, value in ours.items()})
    request.meta[_OUR_HEADERS] = True


def remove_validators(request: Request) -> bool:
    if not request.meta.pop(_OUR_HEADERS, False):
        return False
    for name in _CONDITIONAL:
        request.headers.pop(name, None)
    return True
