"""Looks up the entry that a person asks for."""

from crawlproj.cache import policy
from crawlproj.cache.entry import KEY_SIZE, Entry, Info, Ref
from crawlproj.cache.exchanges.records import NAME_SIZE
from crawlproj.cache.finder import FAILURE, Finder, Found
from crawlproj.cache.keys.traits import SESSION, USER, lasting_traits
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import Filter
from crawlproj.cache.query.question import Question, request_for
from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import scrubbed


async def entries_at(catalog: Catalog, question: Question) -> list[Info]:
    """The URL's entries, newest first: its POSTs and its variants too."""
    if question.key and catalog.as_of is None and len(question.key) == 2 * KEY_SIZE:
        ref = Ref(bytes.fromhex(question.key), question.url)  # A whole key needs no scan.
        if infos := await catalog.store.starting_with(ref):
            return infos
    url = catalog.project.keys.address(request_for(catalog.project, question)).url
    chosen = Filter(method=question.method, key=question.key)
    return sorted([i async for i in catalog.at([url], chosen)], key=lambda info: -info.validated)


async def find_page(catalog: Catalog, question: Question) -> Found | None:
    """The entry for that request. A bare URL finds its newest good one, if it has no plain one."""
    project, request = catalog.project, request_for(catalog.project, question)
    if not question.key:
        finder = Finder.of(project.keys, catalog.storage, offline=True)
        address = project.keys.address(request)
        found = await finder.own(request, address)
        if catalog.as_of is not None:  # The site's last answer by then, even a failure.
            found = await finder.latest(found, address)
        if found.entry:
            return found
        if not question.is_bare and project.has_true_keys:
            is_vague = not question.headers and not question.meta
            found = await finder.other_variant(
                request, address, _is_untold if is_vague else is_session
            )
            return found if found.entry else None
    infos = await entries_at(catalog, question)
    for info in sorted(infos, key=lambda i: (not policy.is_lasting(i.status), i.method != "GET")):
        if entry := await catalog.storage.read(info.ref):
            return Found(info.ref, entry)
    if question.key and infos and catalog.as_of is None:  # A failure that has ended.
        [ended] = await catalog.storage.read_many([infos[0].ref])
        return Found(infos[0].ref, ended) if isinstance(ended, Entry) else None
    return None


async def quick_copy(catalog: Catalog, url: str) -> Entry | None:
    """A good answer to a GET of `url`, if one can be found without a scan."""
    keys = catalog.project.keys
    try:
        address = keys.address(request := request_for(catalog.project, Question(url)))
    except (SetupError, ValueError):
        return None
    finder = Finder.of(keys, catalog.storage, offline=True)
    found = await finder.own(request, address)
    entry = found.entry or (await finder.other_variant(request, address, _is_untold)).entry
    return entry if entry and entry.status == 200 else None


async def failure_beside(catalog: Catalog, question: Question) -> Info | None:
    """The entry that holds the failures which the spider was given in place of the page."""
    ref = catalog.project.keys.address(request_for(catalog.project, question)).variant(FAILURE)
    return next(iter(await catalog.store.starting_with(ref)), None)


async def page_beside(catalog: Catalog, ref: Ref, failure: Entry) -> Found | None:
    """The entry that a failure is kept beside."""
    family = await catalog.store.starting_with(Ref(ref.key[:NAME_SIZE], ref.url))
    for info in sorted(family, key=lambda info: -info.validated):
        entry = await catalog.entry(info)
        if not isinstance(entry, Entry) or entry.no_reuse == FAILURE:
            continue
        if lasting_traits(entry.traits) == lasting_traits(failure.traits):
            return Found(info.ref, entry)
    return None


def is_session(trait: str) -> bool:
    return trait in SESSION or trait.startswith("token:")


def _is_untold(trait: str) -> bool:
    return trait not in USER


async def url_of_entry(catalog: Catalog, key: str | None) -> str:
    if not key:
        raise SetupError("Give a URL, or --entry with an id that `cache ls` shows.")
    if not (info := await anext(catalog.scan(Filter(key=key)), None)):
        raise SetupError(f"There is no entry {key} in the cache at {catalog.store.name}")
    return info.url


async def url_before_scrubbing(catalog: Catalog, url: str, key: str | None) -> str:
    """The stored URL that reads as `url` once its secrets are hidden, or else `url`."""
    fitting = {i.url async for i in catalog.scan(Filter(key=key)) if scrubbed(i.url) == url}
    if len(fitting) > 1 and url not in fitting:
        raise SetupError(f"{len(fitting)} stored pages fit {url}. Search for it among the pages.")
    return fitting.pop() if len(fitting) == 1 else url
