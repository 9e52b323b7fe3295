"""Tells the exchanges that change a session, and so what later pages hold, from the rest.

A server's session can't be seen, so these pure functions judge by what such exchanges look like.
Taking a plain page for a step costs downloads. Missing a step could give a wrong page.
"""

import re
from collections.abc import Iterable
from typing import Literal
from urllib.parse import unquote_plus, urlsplit

from scrapy import Request
from scrapy.http import Response

from crawlproj.cache import policy
from crawlproj.cache.keys import fields, tokens
from crawlproj.cache.keys.keys import SAFE_METHODS
from crawlproj.cache.keys.traits import cookie_pairs, sent_cookies, set_cookies
from crawlproj.cache.keys.words import CSRF, PASSWORD, digest, looks_generated

# login:      holds for every later request in the cookie jar, on that site. So does a logout.
# action:     another request that is sent for its effect. It holds for the requests that follow
#             from its answer, as do the rest.
# choice:     a temporary redirect that leaves something of its URL behind, in the session.
# hop:        a permanent one. Most are moved pages, so it holds only for the redirect's target.
# preference: a page that puts a choice into a cookie. Replaying the cookie repeats it.
Kind = Literal["", "login", "action", "choice", "hop", "preference"]
NO_REUSE = {"login": "login", "action": "action", "choice": "choice", "hop": "choice"}

_LOGIN_PATH = re.compile(
    r"(?<![a-z])(log.?[io]n|sign.?in|o?auth2?|authenticate|sessions?|token)(\.\w+|/)?$", re.I
)
_LOGOUT = re.compile(r"(?<![a-z])(log|sign).?(out|off)(?![a-z])", re.IGNORECASE)
_JOB = re.compile(r"(job|task|export|operation)[_-]?id", re.IGNORECASE)
_ONE_USE = re.compile(r"viewstate|eventvalidation|nonce|^_?token$|form_?(key|token|build_id)", re.I)
_USER_FIELD = re.compile(r"(^|\W)_?(user(_?name)?|login|e-?mail|account)\W?$", re.IGNORECASE)
_CHOICE = re.compile(r"[a-z]{2,}([_-][a-z]+)?", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
_PERSONAL, _LOGIN = "!", "!!"
_NAMED_STEPS = 5


def kind_of(
    request: Request, response: Response, leads_back: bool = False, is_logged_in: bool = False
) -> Kind:
    status, is_safe = response.status, request.method in SAFE_METHODS
    if status >= 400:
        return ""
    if tokens.handed_out(request, response) or (is_logged_in and _LOGOUT.search(request.url)):
        return "login"
    is_bare = "?" not in request.url and b"Set-Cookie" not in response.headers
    if is_safe and status < 300 and is_bare:
        return ""
    cookies = set_cookies(response)
    location = response.headers.get(b"Location") if status in policy.REDIRECTS else None
    # A plain word in `cookies=` is the spider's own, and names no session on the server.
    given = {str(name) for name, value in cookie_pairs(request) if not looks_generated(str(value))}
    had_cookies = bool(sent_cookies(request).keys() - given)
    sends_password = has_password(request)
    if not is_safe:
        acts = bool(cookies or (location and status not in (307, 308)))
        has_user = any(_USER_FIELD.search(name) for name, _ in all_fields(request))
        if (
            _is_login_path(request)
            or (sends_password and had_cookies)
            or (acts and (sends_password or has_user))
        ):
            return "login"
        is_in_session = had_cookies and not location
        starts_work = status == 201 or any(map(_JOB.fullmatch, tokens.small_json(response)))
        return "action" if acts or is_in_session or starts_work or request.method != "POST" else ""
    if sends_password and (cookies or _is_login_path(request)):
        return "login"
    if location and not leads_back and _words(request.url) - _words(location.decode("latin-1")):
        if status in policy.TEMPORARY_REDIRECTS:
            return "choice" if cookies or had_cookies else ""
        return "hop" if cookies else ""
    return "preference" if preferences(request, cookies) else ""


def preferences(request: Request, cookies: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The cookies that repeat a part of the URL, as after /lang/de or ?currency=EUR."""
    words = _words(request.url)
    asked = {value.lower() for _, value in fields.query_fields(request.url)}

    def is_chosen(name: str, value: str) -> bool:
        is_word = _CHOICE.fullmatch(value) and not looks_generated(value)
        in_url = bool(_all_words(value)) and _all_words(value) <= words
        return in_url and bool(name.lower() in words or value.lower() in asked or is_word)

    return {name: value for name, value in cookies if is_chosen(name, value)}


def needs_a_fresh_form(request: Request) -> bool:
    """Whether a request that is built from a stored page is likely to be refused."""
    names = [name for name, _ in all_fields(request)]
    names += [name.decode("latin-1") for name in request.headers]
    kinds = PASSWORD, CSRF, _ONE_USE
    return _is_login_path(request) or any(kind.search(name) for kind in kinds for name in names)


def has_password(request: Request) -> bool:
    return any(PASSWORD.search(name) for name, _ in all_fields(request))


def all_fields(request: Request) -> list[fields.Field]:
    return [*fields.query_fields(request.url), *fields.read_body(request).fields]


def after(earlier: str, step: str) -> str:
    """Name the steps that a request follows from: a hash of them all, and then the last few."""
    marks = marks_of(earlier)
    if marks[-1:] == [mark(step)]:  # Repeating a step changes nothing.
        return earlier
    # The oldest login is never forgotten, so the pages behind it stay that user's.
    logins = [each for each in marks[:-_NAMED_STEPS] if each.startswith(_LOGIN)][:1]
    return " ".join([digest(earlier, step), *logins, *marks[-_NAMED_STEPS:], mark(step)])


def marks_of(name: str) -> list[str]:
    return name.split()[1:]


def mark(step: str) -> str:
    signs = {"login": _LOGIN, "action": _PERSONAL, "cookies": _PERSONAL}
    return signs.get(step.partition(":")[0], "") + digest(step)[:10]


def is_personal(step_mark: str) -> bool:
    return step_mark.startswith(_PERSONAL)


def _is_login_path(request: Request) -> bool:
    return bool(_LOGIN_PATH.search(urlsplit(request.url).path))


def _words(url: str) -> set[str]:
    return _all_words(re.sub(r"^(\w+:)?//[^/?#]*|#.*", "", url))


def _all_words(text: str) -> set[str]:
    return set(_WORD.findall(unquote_plus(text).lower()))
