from tests.support.probe import Probe
from tests.support.site import Reply, redirect


def test_a_pasted_cookie_header_is_sent_renewed_and_keeps_its_pages_apart(project, site):
    probe = Probe(project, site)
    site.default = lambda hit: hit.headers["Cookie"] or "nobody"
    site.routes["/renew"] = redirect("/after", Set_Cookie="session=new; Path=/")
    headers = {"Cookie": "session=a=b; theme=dark"}
    bodies = probe.bodies("/x/who", "/renew", "/later", DEFAULT_REQUEST_HEADERS=headers)
    assert bodies == [headers["Cookie"], *["session=new; theme=dark"] * 2]
    assert probe.bodies("/x/who", {"url": "/x/who", "headers": {"Cookie": "b=1"}}) == [
        "nobody",
        "b=1",
    ]


def test_a_pasted_cookie_does_not_follow_a_redirect_to_another_site(project, site, other_site):
    site.routes["/"] = redirect(other_site.url)
    other_site.default = lambda hit: hit.headers["Cookie"] or "nobody"
    assert Probe(project, site).bodies("/", DEFAULT_REQUEST_HEADERS={"Cookie": "a=1"}) == ["nobody"]


def test_cookies_referer_and_meta_refresh_work_as_in_scrapy(project, site):
    refresh = '<html><head><META HTTP-EQUIV="Refresh" content="0; url=/end"></head></html>'
    site.routes["/"] = Reply(refresh, headers={"Set-Cookie": "a=1"})
    site.routes["/end"] = lambda hit: f"{hit.headers['Cookie']} {hit.headers['Referer']}"
    assert Probe(project, site).bodies("/") == [f"a=1 {site.url}/"]
