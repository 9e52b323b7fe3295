"""The frame around every page of the country section."""

from html import escape

PREFIX = "/places/default"

# Inline styles and a long footer give a page the weight, and the share of repeated bytes, that
# pages of real sites have. Benchmarks on bare tables would flatter every parser and cache.
_STYLE = """
:root { --ink: #1d2733; --faint: #5d6b7a; --paper: #fbfaf7; --line: #d9d5cb; --accent: #0b6e75; }
* { box-sizing: border-box; }
body { margin: 0; color: var(--ink); background: var(--paper); font: 16px/1.55 Georgia, serif; }
a { color: var(--accent); text-decoration-thickness: 1px; text-underline-offset: 0.15em; }
a:hover, a:focus-visible { color: var(--ink); text-decoration-thickness: 2px; }
h1 { margin: 0 0 1rem; font-size: 2rem; line-height: 1.2; letter-spacing: -0.01em; }
h2 { margin: 0 0 0.4rem; font-size: 0.8rem; letter-spacing: 0.08em; text-transform: uppercase; }
code { padding: 0.1em 0.3em; border-radius: 3px; background: #efece4; font-size: 0.88em; }
.column { max-width: 54rem; margin: 0 auto; padding: 1.25rem; }
.banner { border-bottom: 1px solid var(--line); background: #fff; font-family: sans-serif; }
.banner .column { display: flex; flex-wrap: wrap; gap: 1rem; justify-content: space-between; }
.banner strong { font-size: 1.15rem; letter-spacing: 0.02em; }
.menu { display: flex; flex-wrap: wrap; gap: 1.1rem; margin: 0; padding: 0; list-style: none; }
.menu a { text-decoration: none; }
.places { columns: 2; margin: 0 0 1.5rem; padding: 0; list-style: none; }
.places li { padding: 0.35rem 0; border-bottom: 1px dotted var(--line); break-inside: avoid; }
.pages { display: flex; flex-wrap: wrap; gap: 0.5rem; font-family: sans-serif; }
.pages a { padding: 0.25rem 0.7rem; border: 1px solid var(--line); border-radius: 4px; }
table { width: 100%; margin-bottom: 1.5rem; border-collapse: collapse; background: #fff; }
td { padding: 0.45rem 0.75rem; border-top: 1px solid var(--line); vertical-align: top; }
td.w2p_fl { width: 13rem; color: var(--faint); font-family: sans-serif; font-size: 0.9rem; }
td.w2p_fw { overflow-wrap: anywhere; font-variant-numeric: tabular-nums; }
td.w2p_fc { width: 1rem; }
footer { margin-top: 2.5rem; border-top: 1px solid var(--line); color: var(--faint); }
footer .notes { display: grid; gap: 1.5rem; grid-template-columns: repeat(3, 1fr); }
footer p { margin: 0 0 0.6rem; font-size: 0.88rem; }
@media (max-width: 40rem) {
  h1 { font-size: 1.5rem; }
  .places { columns: 1; }
  td.w2p_fl { width: 8rem; }
  footer .notes { grid-template-columns: 1fr; }
}
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e9ec; --faint: #9aa7b4; --paper: #14191f; --line: #323b45; --accent: #63c7cf; }
  .banner, table { background: #1b222a; }
  code { background: #27303a; }
}
@media print {
  .banner, .pages, footer .notes { display: none; }
  a { color: inherit; text-decoration: none; }
}
"""

_FOOTER = """
<footer>
  <div class="column notes">
    <section>
      <h2>About this site</h2>
      <p>This atlas is here to be crawled. It runs on your own computer, so a crawler that is too
      eager harms nobody, and its pages are the same on every visit.</p>
      <p>Index pages list ten places each. Every place has one page, with one table of facts.</p>
    </section>
    <section>
      <h2>Things to try</h2>
      <p>Collect every place exactly once. Mind that <code>NA</code> stands for both Namibia and
      North America, and that a population of <code>0</code> is not a missing one.</p>
      <p>Send a page's <code>ETag</code> back in <code>If-None-Match</code> and see how little
      the server has to say the second time.</p>
    </section>
    <section>
      <h2>Things to avoid</h2>
      <p>The account links carry the address of the page that you are on, so a careless pattern
      takes them for places.</p>
      <p>A crawler that has read robots.txt never visits
      <a href="/trap/view/Atlantis-0">Atlantis</a> or the
      <a href="/trap/index/0">index of lost lands</a>.</p>
    </section>
  </div>
  <div class="column">
    <p>Country facts from <a href="https://www.geonames.org/">GeoNames</a>, under
    <a href="https://creativecommons.org/licenses/by/4.0/">CC BY 4.0</a>. Places with a number
    after their name are copies, made to enlarge the site.</p>
  </div>
</footer>
"""


def page(title: str, path: str, content: str) -> bytes:
    """Wrap `content`, which is HTML, as the page at `path`."""
    title, path = escape(title), escape(path)
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="description" content="A small atlas for practising web scraping">
<title>{title} - Practice atlas</title>
<link rel="icon" href="data:,">
<style>{_STYLE}</style>
</head>
<body>
<header class="banner">
  <div class="column">
    <strong>Practice atlas</strong>
    <ul class="menu">
      <li><a href="{PREFIX}/index">Home</a></li>
      <li><a href="{PREFIX}/search">Search</a></li>
      <li><a href="{PREFIX}/user/register?_next={path}" rel="nofollow">Register</a></li>
      <li><a href="{PREFIX}/user/login?_next={path}" rel="nofollow">Log in</a></li>
    </ul>
  </div>
</header>
<main class="column">
<h1>{title}</h1>
{content}
</main>{_FOOTER}</body>
</html>
""".encode()
