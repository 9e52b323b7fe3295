"""A site with sessions, whose habits a seed chooses. Its pages say whom they were made for."""

import gzip
import itertools
import json
import secrets
import zlib
from collections import Counter
from http.cookies import SimpleCookie
from urllib.parse import parse_qsl, urlsplit

from tests.support.site import Reply, Site

# Any of them may name anything, so that no rule can go by a name.
NAMES = [
    *("login", "session", "token", "auth", "signin", "account", "user", "password", "key", "job"),
    *("search", "api", "query", "list", "view", "cart", "go", "do", "x", "data", "index", "next"),
]
KINDS = [
    *("public", "page", "form", "enter", "choose", "basket", "currency", "api", "job", "file"),
    *("signed", "broken", "stock", "notice"),
]


class Shop:
    def __init__(self, chance):
        def maybe(share=0.4):
            return chance.random() < share

        self.chance = chance
        self.paths = dict(zip(KINDS, chance.sample(NAMES, len(KINDS)), strict=True))
        self.user_field, self.secret_field, self.cookie = chance.sample(NAMES, 3)
        self.sizes = {kind: int(2 ** chance.uniform(0, 12)) - 1 for kind in KINDS}
        self.vary = chance.choice(["", "", "Cookie", "Accept, Cookie", "User-Agent", "Referer"])
        self.renews_visitor, self.has_etags, self.gzips = maybe(), maybe(), maybe()
        self.balances, self.new_id_at_login = maybe(), maybe(0.6)
        self.token_in = chance.choice(["form", "header", "script", "nowhere"])
        self.login_answer = chance.choice([200, 201, 204, 302, 303])
        self.basket_answer = chance.choice([200, 200, 201, 202, 204, 303])
        self.choice_status = chance.choice([302, 303, 307])
        self.file_status = chance.choice([302, 303, 307])
        self.editions, self.asked = Counter(), itertools.count()
        self.site = Site()
        self.site.default = self.answer
        # Stand-ins for proxies, which answer in the site's place.
        self.exits = {land: Site() for land in ("north", "south")}
        for land, proxy in self.exits.items():
            proxy.default = lambda hit, land=land: self.answer(hit, land)

    def next_day(self):
        """Every session, token and signed link lapses."""
        self.sessions, self.tokens, self.signature = {}, set(), secrets.token_hex(6)
        self.jobs = {}
        for server in (self.site, *self.exits.values()):
            server.log.clear()

    def change_pages(self):
        """Some change back to what they were."""
        for kind in ("public", "page", "api", "signed", "broken"):
            self.editions[kind] = self.chance.randrange(3)

    @property
    def log(self):
        return [hit for server in (self.site, *self.exits.values()) for hit in server.log]

    def close(self):
        for server in (self.site, *self.exits.values()):
            server.close()

    def answer(self, hit, land="home"):
        url = urlsplit(hit.path)
        hit.query = dict(parse_qsl(url.query))
        hit.cookies = {n: c.value for n, c in SimpleCookie(hit.headers["Cookie"] or "").items()}
        hit.land, hit.given = land, {}
        _, name, *rest = url.path.split("/")
        [kind] = [kind for kind, path in self.paths.items() if path == name]
        status, body, headers = getattr(self, kind)(hit, *rest)
        if self.renews_visitor:
            hit.given["visit"] = secrets.token_hex(4)
        if self.balances and hit.method == "POST":
            hit.given["lb"] = secrets.token_hex(4)
        if isinstance(body, dict):
            body = json.dumps(body | {"edition": self.editions[kind]})
        body = b"" if status == 204 else (body + " " * self.sizes[kind]).encode()
        headers = [
            ("X-Request-Id", str(next(self.asked))),
            *headers.items(),
            *(("Set-Cookie", f"{n}={v}; Path=/") for n, v in hit.given.items()),
        ]
        headers += [("Vary", self.vary)] * bool(self.vary)
        if self.has_etags and status == 200 and hit.method == "GET":
            headers.append(("ETag", tag := f'"{zlib.crc32(body)}"'))
            status = 304 if hit.headers["If-None-Match"] == tag else 200
        if self.gzips and status not in (204, 304):
            body, headers = gzip.compress(body), [*headers, ("Content-Encoding", "gzip")]
        return Reply(body, status, headers)

    def session(self, hit, renew=False):
        state = self.sessions.get(hit.cookies.get(self.cookie))
        if state is None or renew:
            hit.given[self.cookie] = secrets.token_hex(8)
            state = self.sessions[hit.given[self.cookie]] = dict(state or {})
        return state

    def public(self, hit, number):
        return 200, {"public": number}, {}

    def page(self, hit, number):
        shown = {name: hit.headers[name] for name in ("Accept-Language", "X-Api-Key", "X-Page")}
        shown |= self.sessions.get(hit.cookies.get(self.cookie), {})
        shown |= {name: hit.cookies.get(name) for name in ("currency", "member")}
        return 200, shown | {"page": number, "land": hit.land}, {}

    def form(self, hit):
        self.session(hit)
        self.tokens.add(token := secrets.token_hex(4))
        forms = {
            "form": f'<input type=hidden name=k value="{token}">',
            "header": f'<meta name=csrf content="{token}">',
            "script": f'<script>start({{token: "{token}"}})</script>',
        }
        return 200, f"<form>{forms.get(self.token_in, '')}</form>", {}

    def enter(self, hit):
        sent = dict(parse_qsl(hit.body.decode()))
        token = sent.get("k") or sent.get("_token") or hit.headers["X-Csrf-Token"]
        if self.token_in != "nowhere":
            if token not in self.tokens:
                return 403, {"error": "the form has expired"}, {}
            self.tokens.remove(token)
        self.session(hit, self.new_id_at_login)["user"] = sent[self.user_field]
        return self.login_answer, {"welcome": True}, self.home()

    def choose(self, hit, wood):
        self.session(hit)["wood"] = wood
        return self.choice_status, "", self.home()

    def basket(self, hit):
        self.session(hit)["basket"] = json.loads(hit.body)["add"]
        return self.basket_answer, {"saved": True}, self.home()

    def currency(self, hit, code):
        hit.given["currency"] = code
        return 200, {"currency": code}, {}

    def api(self, hit):
        return 200, {"rows": sorted(json.loads(hit.body).items())}, {}

    def job(self, hit, name):
        self.jobs[name] = self.jobs.get(name, 0) + 1
        return 200, {"job": "done" if self.jobs[name] > 2 else "wait"}, {}

    def file(self, hit, name):
        signed = f"/{self.paths['signed']}/{self.paths['file']}/{name}"
        return self.file_status, "", {"Location": f"{signed}?sig={self.signature}"}

    def signed(self, hit, _, name):
        return (200, {"file": name}, {}) if hit.query["sig"] == self.signature else (400, {}, {})

    def broken(self, hit, status):
        return 200 if self.editions["broken"] == 1 else int(status), {"broken": status}, {}

    def stock(self, hit):
        return 200, {"stock": next(self.asked)}, {}

    def notice(self, hit):
        return 200, "closed on Sundays", {}

    def home(self):
        return {"Location": f"/{self.paths['page']}/0"}
