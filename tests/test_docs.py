"""The docs' examples run, and the reference leaves nothing out."""

import importlib
import re
import shlex
from datetime import UTC, datetime
from string import Template

from scrapy.settings import default_settings

from tests.support.project import ROOT
from tests.support.site import links

SOURCE = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "crawlproj").rglob("*.py"))


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.S)


def run_examples(project, name):
    """Each command exits with 0, unless the lines shown below it end with another code."""
    examples, variables = re.split(r"^\$ ", "".join(blocks(name, "console")), flags=re.M)[1:], {}
    assert len(examples) > 5
    for command, *shown in map(str.splitlines, examples):
        if assignment := re.fullmatch(r"(\w+)=\$\(date .*\)", command):
            variables[assignment[1]] = datetime.now(UTC).isoformat()
            continue
        program, *arguments = shlex.split(Template(command).substitute(variables))
        result, code = project.run(*arguments), 0
        if shown and (ending := re.fullmatch(r"\(exit code (\d)\)", shown[-1])):
            code, shown = int(ending[1]), shown[:-1]
        assert (program, result.code) == ("scrapy", code), result.err
        for line in shown:
            assert line in result.out + result.err


def test_the_command_examples_run_and_print_what_they_show(project):
    run_examples(project, "commands.md")


def test_the_reparse_examples_and_the_regression_recipe_run(project):
    run_examples(project, "reparse.md")
    rows = project.folder / "rows.jsonl"
    rows.write_text(rows.read_text().replace("Phnom Penh", "Angkor"))
    recipe = shlex.split(blocks("reparse.md", "console")[-1].splitlines()[1])[2:]
    result = project.run(*recipe)
    assert (result.code, "'Angkor' -> 'Phnom Penh'" in result.out) == (1, True)


def test_the_schedule_examples_run(project):
    run_examples(project, "schedule.md")


def test_the_history_examples_run(project, monkeypatch, capsys):
    run_examples(project, "history.md")
    monkeypatch.setenv("CRAWLPROJ_HTTPCACHE_URL", f"sqlite:///{project.cache_file}")
    exec(*blocks("history.md", "python"))
    assert capsys.readouterr().out.splitlines()[2:] == ["16,250,798"]


def test_the_example_spider_works(project, site):
    project.spiders(*blocks("spiders.md", "python"))
    site.routes = {
        "/": links("/page-2", "/about"),
        "/page-2": links("/book/1"),
        "/book/1": "<h1>Emma</h1>",
    }
    project.crawl("books", site)
    assert project.rows("books.csv") == [{"url": f"{site.url}/book/1", "title": "Emma"}]


def test_the_notebook_example_works(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    [example] = [block for block in blocks("cache.md", "python") if "open_cache" in block]
    exec(example)
    assert capsys.readouterr().out == "Hello 1\n"


def test_the_reference_has_every_setting_meta_key_stat_and_public_name():
    settings = set(
        re.findall(
            r'"((?:HTTPCACHE|OUTPUT|CSV|BACKOFF|REDIS|BLOOM|MONGO|MYSQL|RUN|PRACTICE)_[A-Z_]+)"',
            SOURCE,
        )
    )
    stats = set(
        re.findall(r'"((?:httpcache|pages|politeness|backoff|proxies|bloom|reparse)/\w+)"', SOURCE)
    )
    meta = set(re.findall(r'meta(?:\.\w+\(|\[)"(cache_\w+)"', SOURCE))
    modules = "cache", "spiders", "items", "pipelines", "addon"
    public = {
        name
        for module in modules
        for name in importlib.import_module(f"crawlproj.{module}").__all__
    }
    assert min(map(len, (settings, stats, meta, public))) >= 4
    documented = set(re.findall(r"`([^`]+)`", page("reference.md")))
    assert (settings - set(dir(default_settings)) | stats | meta | public) - documented == set()


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)]+)\)", path.read_text(encoding="utf-8")):
            file, _, anchor = target.partition("#")
            text = (path.parent / (file or path.name)).read_text("utf-8", "replace")
            headings = re.findall(r"^#+ (.*)", text, re.M)
            assert not anchor or anchor in [h.lower().replace(" ", "-") for h in headings], target
