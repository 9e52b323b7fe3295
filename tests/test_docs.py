"""The docs' examples run, and the reference leaves nothing out."""

import importlib
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from string import Template

from scrapy.settings import default_settings

from tests.support.project import ROOT
from tests.support.site import links

SOURCE = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "crawlproj").rglob("*.py"))
# Moments and durations, which are never the same twice.
TIMES = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}Z|(?<=, in )\d.*")


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.S)


def run_examples(project, name):
    """Follows a page from top to bottom, as a reader would.

    A `console` block is run. If the paragraph before a block names a file such as `folder/x.py`,
    a `python` block is saved as that file, and a `diff` block is an edit of it.
    """
    assert page(name).count("\n$ ") > 4
    # The spiders that a reader saves in the package are found in the project's folder.
    with (project.folder / "local/settings.py").open("a") as settings:
        saved = str(project.folder / "crawlproj/spiders")
        settings.write(f"import crawlproj.spiders\ncrawlproj.spiders.__path__.append({saved!r})\n")
    variables = {}
    for prose, language, block in re.findall(r"(.*?)^```(\w*)\n(.*?)^```", page(name), re.S | re.M):
        files = re.findall(r"`(\w[\w/]*/\w+\.py)`", prose.strip().rpartition("\n\n")[2])
        if language == "console":
            for example in re.split(r"^\$ ", block, flags=re.M)[1:]:
                run_command(project, variables, *example.splitlines())
        elif language == "python" and files:
            project.write(files[-1], block)
        elif language == "diff":
            assert files, f"No file is named for this edit:\n{block}"
            apply_edit(project.folder / files[-1], block)


def run_command(project, variables, command, *shown):
    """It prints the lines shown, and exits with 0 unless they end with another code."""
    if assignment := re.fullmatch(r"(\w+)=\$\(date .*\)", command):
        variables[assignment[1]] = datetime.now(UTC).isoformat()
        return
    program, *arguments = words = shlex.split(Template(command).substitute(variables))
    if program == "grep":
        done = subprocess.run(words, cwd=project.folder, capture_output=True, encoding="utf-8")
        code, printed = done.returncode, done.stdout + done.stderr
    else:
        result = {"scrapy": project.run, "pytest": project.pytest}[program](*arguments)
        code, printed = result.code, result.out + result.err
    expected = 0
    if shown and (ending := re.fullmatch(r"\(exit code (\d)\)", shown[-1])):
        expected, shown = int(ending[1]), shown[:-1]
    assert code == expected, f"$ {command}\n{printed}"
    for line in shown:
        assert TIMES.sub("TIME", line) in TIMES.sub("TIME", printed), f"$ {command}\n{printed}"


def apply_edit(path, diff):
    lines, text = diff.splitlines(keepends=True), path.read_text(encoding="utf-8")
    old, new = ("".join(line[1:] or line for line in lines if line[0] != sign) for sign in "+-")
    assert f"\n{text}".count(f"\n{old}") == 1, f"The edit fits no single place:\n{diff}"
    path.write_text(f"\n{text}".replace(f"\n{old}", f"\n{new}")[1:], encoding="utf-8")


def test_the_tutorial_can_be_followed(project):
    run_examples(project, "tutorial.md")


def test_the_command_examples_run_and_print_what_they_show(project):
    run_examples(project, "commands.md")


def test_the_reparse_examples_run(project):
    run_examples(project, "reparse.md")


def test_the_testing_examples_run(project):
    run_examples(project, "testing.md")


def test_the_schedule_examples_run(project):
    run_examples(project, "schedule.md")


def test_the_rows_examples_lead_to_a_charts_data(project, monkeypatch):
    run_examples(project, "rows.md")
    monkeypatch.chdir(project.folder)
    exec(*blocks("rows.md", "python"), names := {})
    assert [population for _, population in names["chart"]] == [16_249_798, 16_250_798]


def test_the_fleet_examples_run(project):
    run_examples(project, "fleet.md")


def test_the_deployment_script_runs(project):
    script = project.write("nightly.py", blocks("deployment.md", "python")[-1])
    environment = project.environment | {"STATS_FILE": str(project.folder / "stats")}
    subprocess.run([sys.executable, script], cwd=project.folder, env=environment, check=True)
    assert [run["row_count"] for run in project.run("runs", "--json").json] == [252]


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
            r'"((?:HTTPCACHE|OUTPUT|CSV|BACKOFF|REDIS|BLOOM|MONGO|MYSQL|RUN|STATE|PRACTICE)_[A-Z_]+)"',
            SOURCE,
        )
    )
    stats = set(
        re.findall(r'"((?:httpcache|pages|politeness|backoff|proxies|bloom|reparse)/\w+)"', SOURCE)
    )
    meta = set(re.findall(r'meta(?:\.\w+\(|\[)"(cache_\w+)"', SOURCE))
    modules = "cache", "spiders", "items", "pipelines", "addon", "run", "links"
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
