"""Tells links apart without their session ids, and notices a site that may have no end."""

import re
from collections.abc import Callable
from urllib.parse import urlsplit

# With a short value, these name a session of a conference or a parliament.
_SESSION = re.compile(
    r"(jsessionid|phpsessid|aspsessionid\w*|cfid|cftoken|oscsid|zenid)=.*"
    r"|sess(ion)?[-_]?id=(?=.*\d)(?=.*[a-z])[\w.%-]{16,}",
    re.IGNORECASE,
)
_FORUM_SESSION = re.compile(r"sid=[0-9a-f]{32}")
_PARAMETER = re.compile(r"[?&;](([^=?&;#/]+)=[^?&;#]*)")
_ASP_SESSION = re.compile(r"/\(S\([0-9a-z]{24}\)\)")
_REPEATED = re.compile(r"((?:/[^/]+){1,4})\1{3}(/|$)")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w-]{12,}|\d{10,}(\.\d+)?")
_SAME_PAGES = 30
_WATCHED = 10_000


def comparable(url: str, is_ignored: Callable[[str], bool]) -> str:
    def kept(match: re.Match[str]) -> str:
        is_forums = _FORUM_SESSION.fullmatch(match[1]) and ("&" in url or ".php?" in url)
        is_noise = is_forums or _SESSION.fullmatch(match[1]) or is_ignored(match[2])
        return "?" * (match[0][0] == "?") if is_noise else match[0]

    if "=" in url and (shorter := _PARAMETER.sub(kept, url)) != url:
        url = shorter.replace("?&", "?").removesuffix("?")
    return _ASP_SESSION.sub("", url) if "/(S(" in url else url


def _has_repeating_path(url: str) -> bool:
    parts = url.partition("?")[0].split("/")
    return len(parts) - len(set(parts)) >= 3 and bool(_REPEATED.search(urlsplit(url).path))


class Traps:
    def __init__(self, longest_chain: float) -> None:
        self._longest_chain = longest_chain
        self._visits: dict[tuple[str, str], int] = {}
        self._told: set[str] = set()

    def sign_in(self, url: str, depth: int) -> str:
        """What looks endless about a page that was reached, the first time that it does."""
        sign = ""
        if _has_repeating_path(url):
            sign = "its path repeats itself. DEPTH_LIMIT would end that"
        elif depth >= self._longest_chain:
            sign = "it is hundreds of links deep, as in a calendar. DEPTH_LIMIT would end that"
        elif "=" in url and (name := self._restless_parameter(url)):
            sign = (
                f"the same path keeps coming with a new {name}. If that makes no new page, add it "
                "to HTTPCACHE_IGNORED_PARAMETERS"
            )
        if not sign or sign in self._told:
            return ""
        self._told.add(sign)
        return f"this may be an endless trap: {sign}"

    def _restless_parameter(self, url: str) -> str:
        if len(self._visits) > _WATCHED:
            self._visits.clear()
        for pair, name in _PARAMETER.findall(url):
            if _RANDOM.fullmatch(pair.partition("=")[2]):
                place = url.replace(pair, ""), name
                self._visits[place] = self._visits.get(place, 0) + 1
                if self._visits[place] >= _SAME_PAGES:
                    return str(name)
        return ""
