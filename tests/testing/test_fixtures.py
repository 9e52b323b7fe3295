"""A run becomes a test, in a project that is not ours."""

import io
import json
import re
import secrets
import shutil
from urllib.parse import parse_qsl, quote

import pytest
from PIL import Image
from scrapy.http import Response
from scrapy.settings import Settings

from crawlproj.testing.dummies import Dummies
from tests.support.project import ROOT
from tests.support.site import Reply, links, redirect

SPIDER = """
import datetime, os, time
from scrapy.loader import ItemLoader

class Lamp(scrapy.Item):
    url, name, sale, shelf, seen, image_urls, images, clean = (scrapy.Field() for _ in range(8))

class Club(scrapy.Spider):
    name, item_key = "club", "url"

    async def start(self):
        yield scrapy.Request(self.start_url + "/login")

    def parse(self, response):
        token = response.css("input::attr(value)").re_first("^[0-9a-f]{32}$")
        body = f"user=ann&password={self.password}&csrf_token={token}"
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        yield response.follow("/login", self.shelf, method="POST", body=body, headers=kind)

    def shelf(self, response):
        key = os.environ.get("CLUB_API_KEY", "none")
        for link in response.css("a[href*=lamp]::attr(href)").getall():
            url = f"{link}?api_key={key}&t={int(time.time() * 1000)}"
            yield response.follow(url, self.lamp, cb_kwargs={"shelf": response.url[-1]})
        yield from response.follow_all(css="a[href*=shelf]", callback=self.shelf)

    def lamp(self, response, shelf):
        loader = ItemLoader(Lamp(), response=response)
        loader.add_css("name", "h1::text")
        loader.add_css("sale", "b::text")
        loader.add_value("image_urls", response.urljoin(response.css("img::attr(src)").get()))
        item = loader.load_item()
        item.update(url=response.url.partition("?")[0], shelf=shelf, seen=datetime.datetime.now())
        yield item
"""
PIPELINES = """
class Clean:
    def process_item(self, item):
        item["clean"] = True
        return item

class Save:
    def process_item(self, item):
        open("saved.txt", "a").write("row\\n")
        return item
"""
PASSWORD, API_KEY = "hunter 2&more", "k3y0f0urs0123456789"


@pytest.fixture
def club(foreign, site):
    """It has crawled 60 lamps on six shelves, behind a login. Returns the site's secrets."""
    session, token, picture = secrets.token_hex(16), secrets.token_hex(16), io.BytesIO()
    Image.new("RGB", (2, 2)).save(picture, "PNG")

    def answer(hit):
        path, number = hit.path.partition("?")[0], int(f"0{re.sub(r'[^0-9]', '', hit.path[:9])}")
        if hit.method == "POST":
            assert dict(parse_qsl(hit.body.decode()))["csrf_token"] == token
            reply = redirect("/shelf/0")
            reply.headers["Set-Cookie"] = f"sid={session}; Path=/"
            return reply
        if path == "/login":
            return f'<input name="csrf_token" value="{token}"><input type="password">'
        if session not in (hit.headers["Cookie"] or ""):
            return Reply("", 403)
        if path.endswith(".png"):
            return Reply(picture.getvalue(), headers={"Content-Type": "image/png"})
        if path.startswith("/shelf"):
            lamps = (f"/lamp/{number * 10 + n}" for n in range(10))
            return links(*lamps, f"/shelf/{min(number + 1, 5)}")
        sale = "<b>Half off</b>" if number == 57 else ""
        return f'<h1>Lamp {number}</h1>{sale}<img src="/{number}.png"><!-- {session} -->'

    site.default = answer
    foreign.spiders(SPIDER)
    foreign.write("local/pipelines.py", PIPELINES)
    order = [
        "scrapy.pipelines.images.ImagesPipeline",
        "local.pipelines.Clean",
        "local.pipelines.Save",
    ]
    with (foreign.folder / "local/settings.py").open("a") as settings:
        settings.write(
            f"ITEM_PIPELINES = {dict(zip(order, range(3), strict=True))}\n"
            'COMMANDS_MODULE, IMAGES_STORE, DOWNLOAD_DELAY = "crawlproj.commands", "images", 0\n'
            'FEEDS = {"all.jsonl": {"format": "jsonlines"}}\n'
        )
    foreign.environment["CLUB_API_KEY"] = API_KEY
    foreign.crawl("club", site, password=PASSWORD)
    site.log.clear()
    return session, token, PASSWORD, "hunter", API_KEY


def save(project, *arguments, code=0, **given):
    result = project.run("fixture", *arguments, **given)
    assert (result.code, "Traceback" in result.err) == (code, False), result.err
    return result.err


def contents(folder):
    """Without `runs`, where the tests keep what each command printed."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.parent.name != "runs")
    return {path: path.read_bytes() for path in files}


def edit(project, old, new):
    path = project.folder / "local/spiders.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_fixture_is_small_has_no_secret_and_names_what_an_edit_breaks(foreign, site, club):
    del foreign.environment["CLUB_API_KEY"]
    said = save(foreign, "club")
    assert "can hold private text" in said and "other rows" not in said
    folder = foreign.folder / "tests/fixtures/club/run-1"
    rows = [each["row"] for each in json.loads((folder / "rows.json").read_text())]
    assert len(rows) == 20 and sum(row["sale"] is not None for row in rows) == 1
    assert all(row["clean"] and row["images"][0]["checksum"] for row in rows)
    assert not [s for s in club if s.encode() in b"".join(contents(folder).values())]
    for name in (".scrapy", "output", "images"):
        shutil.rmtree(foreign.folder / name)
    before = contents(foreign.folder)
    foreign.environment["TZ"] = "Asia/Tokyo"
    assert "1 passed" in foreign.pytest(popen={}).out
    assert contents(foreign.folder) == before and not site.log

    edit(foreign, "&password=", "&passwd=")
    assert "No longer has the field password: POST" in foreign.pytest().out
    edit(foreign, "&passwd=", "&password=")
    edit(foreign, '"b::text"', '"i::text"')
    failure = foreign.pytest().out
    assert f'Row {site.url}/lamp/57\n  sale: expected ["Half off"], got (empty)\n  on ' in failure
    assert foreign.pytest("--update-rows").code == foreign.pytest().code == 0
    edit(
        foreign, '("a[href*=lamp]::attr(href)").getall()', '("a::attr(href)").re(".*lamp.*[0-8]$")'
    )
    assert f"No longer followed: GET {site.url}/lamp/59" in foreign.pytest().out
    edit(foreign, "yield item", "yield item['nothing']")
    assert "KeyError" in foreign.pytest("--update-rows").out


def test_pages_can_be_chosen_and_fixtures_run_apart_and_side_by_side(foreign, club):
    assert "1 row" in save(
        foreign, "club", "--url", r"/lamp/31\b", "--name", "one", password=PASSWORD
    )
    assert "60 rows" in save(foreign, "club", "--all", "--as-of", 1, password=PASSWORD)
    assert "No page of the run" in save(foreign, "club", "--url", "sofa", code=1, password=PASSWORD)
    edit(foreign, "def lamp(", "    yield response.follow('/new', self.shelf)\n    def lamp(")
    assert "2 passed" in foreign.pytest("-n", "2", popen={}).out
    assert "1 passed, 1 deselected" in foreign.pytest("-k", "one").out
    main = foreign.folder / "tests/fixtures/club/one/fixture.json"
    main.write_text(main.read_text().replace('fixture": 1', 'fixture": 2'))
    assert "newer release" in foreign.pytest("-k", "one").out


def test_a_field_that_is_random_is_named(shop, project):
    shop.spider(more='"token": __import__("uuid").uuid4().hex')
    shop.crawl()
    assert "volatile_fields" in save(project, "shop", code=1)
    assert not contents(project.folder / "tests")


def test_with_no_fixture_the_plugin_leaves_scrapy_alone(foreign):
    test = "import sys\ndef test(): assert 'crawlproj.testing.plugin' in sys.modules"
    foreign.write("test_it.py", test + " and 'scrapy' not in sys.modules")
    foreign.write("fixture.json", "{}")
    assert "1 passed" in foreign.pytest(popen={}).out


def test_secrets_in_a_page_are_replaced_in_each_spelling():
    hidden = ["Hunter2!secret", "12345678901234", "abcdefGHIJKL", "first123456", quote("a b/é&cd")]
    page = """{"password": "%s", "api_key": "%s", "token": "Ethereum", "cookie_path": "/shop/all"}
        <a href="?access_token=%s"><input value="%s" name="csrf"><a href="/as/%s">"""
    response = Response("http://a.test/", body=(page % tuple(hidden)).encode())
    dummies = Dummies(Settings(), {"password": "a b/é&cd"})
    dummies.note_response(response)
    text = dummies.in_bytes(response.body).decode()
    assert (
        not [each for each in hidden if each in text] and "Ethereum" in text and "/shop/all" in text
    )


def test_our_own_spiders_have_fixtures():
    saved = {path.parts[-3] for path in (ROOT / "tests/fixtures").glob("*/*/fixture.json")}
    assert saved == {"countries", "movies"}


def test_the_shell_opens_a_page_from_behind_a_login(foreign, site, club):
    def shell(*arguments):
        code = "len(response.css('a'))"
        return foreign.run("shell", f"{site.url}/shelf/1", "--offline", "-c", code, *arguments)

    opened = shell()
    assert opened.out.strip() == "11" and "which run 1 of club -a password=***" in opened.err
    foreign.crawl("club", site, password="another", shop="2")
    ids = re.findall(r"^  (\w{8}): GET", shell().err, re.M)
    assert len(ids) == 2 and shell("--entry", ids[1]).out.strip() == "11"
    assert "has no entry" in shell("--entry", "00000000").err
