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

    def __init__(self, shop, seed, taste, **arguments):
        super().__init__(**arguments)
        self.shop, self.url, self.taste = shop, shop.site.url, random.Random(f"{seed} {taste}")
        self.items, self.waiting = [], 0
        chance = random.Random(seed)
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
            yield Request(f"{self.url}/public/{number}", self.parse_public)
        async for request in self.next_stage():
            yield request

    def parse_public(self, response):
        self.items.append(number := json.loads(response.text))
        for step in (1, 2):
            yield Request(
                f"{self.url}/public/{(int(number['public']) + step) % 8}", self.parse_public
            )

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
            for request in requests:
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
        self.items.append([place, response.status, response.text])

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
        self.items.append([place, response.status, response.text])
        self.waiting -= 1
        if not self.waiting:
            async for request in self.next_stage():
                yield request

    def failed(self, failure):
        self.items.append([failure.request.url, repr(failure.value)])

    def parse_form(self, response, place):
        yield self.filled(response, place)

    def filled(self, form, place):
        body = f"username={self.taste.choice(['ann', 'bob'])}&password=hunter2"
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        if token := form.css("input::attr(value)").get():
            body += f"&k={token}"
        if token := form.css("script").re_first('token: "(.*)"'):
            body += f"&token={token}"
        if token := form.css("meta::attr(content)").get():
            headers["X-Csrf-Token"] = token
        options = {"cb_kwargs": {"place": place}, "dont_filter": True, "errback": self.failed}
        return Request(f"{self.url}/enter", method="POST", headers=headers, body=body, **options)

    def get(self, path, **options):
        return Request(self.url + path, **options)

    def page(self, number, **options):
        return self.get(f"/page/{number}", **options)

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
        return self.get(f"/page/{number}?_={time.time_ns()}")

    def traced(self, number):
        return self.page(
            f"{number}-{len(self.stages)}-{self.taste.random()}",
            headers={"X-Sent-At": time.time_ns()},
        )

    def api(self, number):
        pairs = [("page", number), ("kind", "lamp")]
        random.shuffle(pairs)
        return JsonRequest(f"{self.url}/api", data=dict(pairs), dumps_kwargs={"sort_keys": False})

    def file(self, number):
        return self.get(f"/file/{number}")

    def broken(self, number):
        return self.get(f"/broken/{self.taste.choice([400, 403, 404, 500])}")

    def login(self, number):
        return self.get("/form", callback=self.parse_form)

    def choose(self, number):
        return self.get(f"/choose/{self.taste.choice(['oak', 'elm'])}")

    def basket(self, number):
        return JsonRequest(f"{self.url}/basket", data={"add": self.taste.choice(["lamp", "desk"])})

    def currency(self, number):
        return self.get(f"/currency/{self.taste.choice(['EUR', 'USD'])}")

    def member(self, number):
        return self.page(number, cookies={"member": self.taste.choice(["gold", "tin"])})

    def poll(self, number):
        return self.get(f"/job/{number}")

    retry = poll
