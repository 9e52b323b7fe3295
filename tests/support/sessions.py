"""What the spiders of the tests of sessions share."""

HEAD = """
import hashlib
from scrapy.linkextractors import LinkExtractor

def post(response, path, callback, body="", **more):
    kind = {"Content-Type": "application/x-www-form-urlencoded"} | more.pop("headers", {})
    return response.follow(path, callback, method="POST", body=body, headers=kind, **more)

class Mine(%s):
    name, first = "mine", "/"

    async def start(self):
        yield scrapy.Request(self.start_url + self.first, dont_filter=True)
"""


def expired(pattern):
    return {"HTTPCACHE_EXPIRATION_PATTERNS": {pattern: 1e-6}}
