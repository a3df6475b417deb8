"""The manual's links lead somewhere, and its reference is complete."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from support.manual import PAGES, ROOT, tokens

import ringlet

REFERENCE = (ROOT / "docs" / "python.md").read_text("utf-8")


def links(page):
    spans = (span for token in tokens(page) for span in token.children or ())
    return [span.attrs["href"] for span in spans if span.type == "link_open"]


def anchors(page):
    """As GitHub makes them."""
    parsed = tokens(page)
    titles = (parsed[n + 1].content for n, each in enumerate(parsed) if each.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def is_sound(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if "://" not in link and not is_sound(link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_files_of_the_project_that_a_page_names_exist(page):
    text = re.sub(r"```python.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    named = re.findall(r"(?<![\w/])(?:src|tests|tools|benchmarks|scripts|\.ci)/[\w/.-]*\w", text)
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_links_every_page():
    linked = {ROOT / link for link in links(ROOT / "README.md")}
    assert set(PAGES[1:]) - linked == set()


def test_the_reference_has_every_public_name():
    assert [name for name in ringlet.__all__ if not re.search(rf"`{name}[`(]", REFERENCE)] == []


def test_the_reference_gives_each_function_its_parameters():
    def written(function):
        signature = inspect.signature(function)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        return str(inspect.Signature(bare)).replace("'", '"')

    public = {name: getattr(ringlet, name) for name in ringlet.__all__}
    calls = [name + written(each) for name, each in public.items() if inspect.isfunction(each)]
    assert [call for call in calls if f"`{call}`" not in REFERENCE] == []


def test_type_checkers_see_every_public_name():
    tree = ast.parse(Path(ringlet.__file__).read_bytes())
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    names = {each.name for node in imports if "ringlet" in node.module for each in node.names}
    assert names == set(ringlet.__all__)
