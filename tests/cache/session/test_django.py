"""Ordinary spiders on Django's admin and its sessions, on loopback."""

import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.project import wait_until
from tests.support.reparsing import items
from tests.support.services import free_port

SETTINGS = """
SECRET_KEY, ALLOWED_HOSTS, ROOT_URLCONF, STATIC_URL = "x" * 50, ["127.0.0.1"], "urls", "/static/"
APPS = "admin auth contenttypes sessions messages"
INSTALLED_APPS = [f"django.contrib.{name}" for name in APPS.split()]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
PROCESSORS = ["django.contrib.auth.context_processors.auth"]
PROCESSORS += ["django.contrib.messages.context_processors.messages"]
PROCESSORS += ["django.template.context_processors.request"]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
TEMPLATES[0]["OPTIONS"] = {"context_processors": PROCESSORS}
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite"}}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
"""
URLS = """
from django.contrib import admin
from django.http import HttpResponse
from django.urls import path

def search(request):
    request.session["step"] = 2
    return HttpResponse('<a href="/result/1">first</a>')

def result(request, number):
    number += request.session.get("step", 1)
    return HttpResponse(f'<a href="/result/{number}">next</a>' if number < 8 else "")

urlpatterns = [path("admin/", admin.site.urls), path("search", search)]
urlpatterns += [path("result/<int:number>", result)]
"""
SET_UP = """
import django
from django.core.management import call_command
django.setup()
call_command("migrate", verbosity=0)
from django.contrib.auth.models import User
User.objects.create_superuser("ann", password="a dummy password")
User.objects.bulk_create(User(username=f"user{n}") for n in range(6))
call_command("runserver", "127.0.0.1:%d", "--noreload")
"""
SPIDERS = """
from urllib.parse import urlencode

def submit(response, callback, **fields):
    token = response.css("[name=csrfmiddlewaretoken]::attr(value)").get()
    kind = {"Content-Type": "application/x-www-form-urlencoded"}
    body = urlencode(fields | {"csrfmiddlewaretoken": token})
    more = {"method": "POST", "body": body, "headers": kind, "dont_filter": True}
    return response.follow(response.url, callback, **more)

class Users(scrapy.Spider):
    name = "users"

    async def start(self):
        yield scrapy.Request(self.start_url + "/admin/auth/user/")

    def parse(self, response):
        yield submit(response, self.inside, username="ann", password="a dummy password")

    def inside(self, response):
        yield from response.follow_all(css=".field-username a", callback=self.user)

    def user(self, response):
        yield {"name": response.css("#id_username::attr(value)").get()}

class Groups(Users):
    name = "groups"

    def inside(self, response):
        yield response.follow("/admin/auth/group/add/", self.form)

    def form(self, response):
        yield {"form": True}
        if getattr(self, "group", ""):
            yield submit(response, lambda page: {"added": page.status}, name=self.group)

class Results(scrapy.Spider):
    name = "results"

    async def start(self):
        yield scrapy.Request(self.start_url + "/search")

    def parse(self, response):
        yield {"path": response.url[len(self.start_url):]}
        yield from response.follow_all(css="a")
"""


class Django:
    def __init__(self, folder, port):
        self.folder, self.url = folder, f"http://127.0.0.1:{port}"

    def sql(self, statement):
        with closing(sqlite3.connect(self.folder / "db.sqlite", isolation_level=None)) as db:
            return db.execute(statement).fetchall()


@pytest.fixture(scope="module")
def django(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("django"), free_port()
    for name, source in {"conf": SETTINGS, "urls": URLS, "serve": SET_UP % port}.items():
        (folder / f"{name}.py").write_text(source)

    def is_up():
        assert server.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    options = {"cwd": folder, "env": {"DJANGO_SETTINGS_MODULE": "conf"}}
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen([sys.executable, "serve.py"], stdout=log, stderr=log, **options)
    try:
        wait_until(is_up)
        yield Django(folder, port)
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def crawl(foreign, django):
    """Gives the items and the number of downloads. The server forgets its sessions first."""
    foreign.spiders(SPIDERS)

    def run(spider, **options):
        django.sql("DELETE FROM django_session")
        crawled = items(foreign, "crawl", spider, start_url=django.url, **options)
        return crawled, foreign.last.stats["httpcache/store"]

    return run


def test_each_crawl_logs_in_and_the_pages_behind_that_are_reused(crawl, foreign, django):
    first, downloads = crawl("users")
    assert (len(first), downloads, crawl("users")) == (7, 11, (first, 3))
    assert items(foreign, "reparse", "users", start_url=django.url) == first


def test_an_action_happens_every_time_even_from_a_stored_form(crawl, django):
    crawl("groups")
    for _ in range(2):
        django.sql("DELETE FROM auth_group")
        assert crawl("groups", group="readers")[0] == [{"added": 200}, {"form": True}]
        assert django.sql("SELECT name FROM auth_group") == [("readers",)]


def test_a_session_that_the_server_has_dropped_is_opened_again(crawl):
    first, _ = crawl("results")
    assert [row["path"][-1] for row in first] == [*"1357", "h"]
    assert crawl("results", HTTPCACHE_EXPIRATION_PATTERNS={"/result/[35]": 1e-6})[0] == first
