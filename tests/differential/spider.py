"""A spider whose habits a seed chooses. It goes through stages, each of requests sent at once."""

import json
import random
import secrets
import time

from scrapy import Request, Spider
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.http import JsonRequest

READS = [
    "page",
    "page",
    "language",
    "key",
    "numbered",
    "proxy",
    "api",
    "file",
    "broken",
    "stamped",
    "traced",
    "stock",
]
STEPS = ["login", "login", "choose", "basket", "currency", "member", "poll", "retry"]


class Rotate:
    """A middleware that changes headers on every try."""

    def process_request(self, request):
        request.headers["User-Agent"] = random.choice(["one", "two", "three"])
        request.headers["X-Client"] = secrets.token_hex(2)


class Habits(Spider):
    """`seed` fixes the stages. `taste` fixes the user, the choices and the values of headers."""

    name = "habits"

    def __init__(self, taste, **arguments):
        super().__init__(**arguments)
        self.taste, chance = random.Random(f"{self.seed} {taste}"), random.Random(self.seed)
        self.user_seed = self.taste.random()
        self.items, self.details, self.waiting = [], [], 0
        self.awaits = chance.random() < 0.25  # Downloads its steps inside the callback.
        self.stages = []
        for number in range(chance.randint(1, 4)):
            if number or chance.random() < 0.5:
                self.stages.append([(chance.choice(STEPS), number)])
            self.stages.append(
                [(chance.choice(READS), chance.randrange(2)) for _ in range(chance.randint(1, 3))]
            )
        self.racers = chance.choice([0, 0, 3])

    async def start(self):
        for number in range(self.racers):  # These race with the logins, and link to each other.
            yield self.get("public", number, callback=self.parse_public)
        async for request in self.next_stage():
            yield request

    def parse_public(self, response, linked_from=None):
        self.note("public", response)
        self.details.append([response.url, linked_from])
        for step in (1, 2):
            number = (int(json.loads(response.text)["public"]) + step) % 8
            options = {"callback": self.parse_public, "cb_kwargs": {"linked_from": response.url}}
            yield self.get("public", number, **options)

    def note(self, place, response):
        said = [place, response.status, response.text.strip()]
        (self.details if "stock" in place else self.items).append(said)
        if "stock" not in place:
            self.details.append([place, response.headers["X-Request-Id"].decode()])

    def in_order(self, requests):
        return requests

    async def next_stage(self):
        while self.stages:
            stage = self.stages.pop(0)
            requests = [getattr(self, habit)(number) for habit, number in stage]
            for request, (habit, _) in zip(requests, stage, strict=True):
                request.cb_kwargs["place"] = f"{len(self.stages)} {habit}"
                request.dont_filter, request.errback = True, self.failed
                request.meta["handle_httpstatus_list"] = range(400, 600)
            if self.awaits and stage[0][0] in ("login", "choose", "basket", "poll"):
                await self.by_hand(requests[0])
                continue
            self.waiting = len(requests)
            for request in self.in_order(requests):
                yield request
            return

    async def by_hand(self, request):
        download, place = self.crawler.engine.download_async, request.cb_kwargs["place"]
        response = await download(request)
        if "login" in place:
            response = await download(self.filled(response, place))
        for _ in range(10):
            if b"wait" in response.body:
                response = await download(Request(response.url))
        self.note(place, response)

    async def parse(self, response, place):
        if "wait" in response.text and response.meta.get("polls", 0) < 10:
            meta = {"polls": response.meta.get("polls", 0) + 1}
            if "retry" in place and (
                again := get_retry_request(response.request, spider=self, max_retry_times=9)
            ):
                yield again
            else:
                yield Request(response.url, cb_kwargs={"place": place}, meta=meta, dont_filter=True)
            return
        self.note(place, response)
        self.waiting -= 1
        if not self.waiting:
            async for request in self.next_stage():
                yield request

    def failed(self, failure):
        self.items.append([failure.request.url, repr(failure.value)])

    def parse_form(self, response, place):
        yield self.filled(response, place)

    def filled(self, form, place):
        user = random.Random(f"{self.user_seed} {place}").choice(
            ["ann", "bob"]
        )  # It may run twice.
        body = f"{self.shop.user_field}={user}&{self.shop.secret_field}=hunter2"
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        if token := form.css("input::attr(value)").get():
            body += f"&k={token}"
        if token := form.css("script").re_first('token: "(.*)"'):
            body += f"&_token={token}"
        if token := form.css("meta::attr(content)").get():
            headers["X-Csrf-Token"] = token
        options = {"cb_kwargs": {"place": place}, "dont_filter": True, "errback": self.failed}
        return self.get("enter", method="POST", headers=headers, body=body, **options)

    def url(self, kind, *rest):
        return "/".join([self.shop.site.url, self.shop.paths[kind], *map(str, rest)])

    def get(self, kind, *rest, **options):
        return Request(self.url(kind, *rest), **options)

    def stock(self, number):
        return self.get("stock", meta={"cache_refresh": True})

    def page(self, number, **options):
        return self.get("page", number, **options)

    def language(self, number):
        return self.page(number, headers={"Accept-Language": self.taste.choice(["de", "fr"])})

    def key(self, number):
        return self.page(number, headers={"X-Api-Key": self.taste.choice(["key-a", "key-b"])})

    def numbered(self, number):
        return self.page(number, headers={"X-Page": self.taste.choice("123")})

    def proxy(self, number):
        return self.page(
            number, meta={"proxy": self.shop.exits[self.taste.choice(["north", "south"])].url}
        )

    def stamped(self, number):
        return self.page(f"{number}?_={time.time_ns()}")

    def traced(self, number):
        return self.page(
            f"{number}-{len(self.stages)}-{self.taste.random()}",
            headers={"X-Sent-At": time.time_ns()},
        )

    def api(self, number):
        pairs = [("page", number), ("kind", "lamp")]
        random.shuffle(pairs)
        return JsonRequest(self.url("api"), data=dict(pairs), dumps_kwargs={"sort_keys": False})

    def file(self, number):
        return self.get("file", number)

    def broken(self, number):
        return self.get("broken", self.taste.choice([*range(400, 432), *range(500, 512)]))

    def login(self, number):
        return self.get("form", callback=self.parse_form)

    def choose(self, number):
        return self.get("choose", self.taste.choice(["oak", "elm"]))

    def basket(self, number):
        return JsonRequest(self.url("basket"), data={"add": self.taste.choice(["lamp", "desk"])})

    def currency(self, number):
        return self.get("currency", self.taste.choice(["EUR", "USD"]))

    def member(self, number):
        return self.page(number, cookies={"member": self.taste.choice(["gold", "tin"])})

    def poll(self, number):
        return self.get("job", number)

    retry = poll


class Neighbour(Habits):
    """Another spider on the same pages. With the taste "notice", it reads only that one."""

    name = "neighbour"

    def __init__(self, taste, **arguments):
        super().__init__(taste, **arguments)
        if taste == "notice":
            self.stages, self.racers = [[("notice", 0)]], 0

    def notice(self, number):
        return self.get("notice")


class Edited(Habits):
    """It has dropped some pages, asks in another order, and wants a page that no run of it got."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.racers = 0

    async def start(self):
        yield self.get("notice", callback=self.parse_notice)
        async for request in super().start():
            yield request

    def parse_notice(self, response):
        self.note("notice", response)

    def in_order(self, requests):
        return requests[::-1]

    @staticmethod
    def expected(items):
        kept = [item for item in items if not item.startswith('["public"')]
        return sorted([*kept, json.dumps(["notice", 200, "closed on Sundays"])])
