"""The generated reference is current, and the manual's links lead somewhere."""

import functools
import re
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from scripts.update_docs import DOCS, ROOT, reference

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md"))]


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    found = tokens(page)
    titles = (found[n + 1].content for n, x in enumerate(found) if x.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def relative_links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    links = (x.attrGet("href") or x.attrGet("src") for x in inline)
    return [link for link in links if link and not urlsplit(link).scheme]


def resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_the_reference_is_current():
    for path, text in reference().items():
        assert path.read_text() == text, "run scripts/update_docs.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert [link for link in relative_links(page) if not resolves(page, link)] == []
