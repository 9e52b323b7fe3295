from tests.support.site import Reply, links


def test_only_the_last_crawls_variant_of_a_page_is_parsed(project, site):
    site.routes = {"/": links("/a"), "/a": [Reply("", 403), "<title>open</title>"]}
    project.crawl("site", site)
    project.crawl("site", site, DEFAULT_REQUEST_HEADERS={"Accept-Language": "de"})
    project.crawl("site", site)
    project.run("reparse", "site", "-O", "items.jsonl")
    assert [item["status"] for item in project.lines("items.jsonl")] == [200, 200]
