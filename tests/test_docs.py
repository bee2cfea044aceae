"""The generated pages are current, links resolve, and the site lists every page."""

import inspect
import re
import runpy
import shlex
from operator import attrgetter
from pathlib import Path

import pytest

import kgenb
from kgenb.cli.parsing import parse

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


@pytest.mark.parametrize("name", ["settings", "api"])
def test_generated_page_is_current(name):
    expected = runpy.run_path(str(ROOT / f"scripts/{name}_page.py"))["build_page"]()
    is_current = (ROOT / f"docs/{name}.md").read_text(encoding="utf-8") == expected
    assert is_current, f"docs/{name}.md is out of date. Run 'make export'."


def list_anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in list_anchors(target)), link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_command_options_parse(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    for line in re.findall(r"(?m)^kgenb (.*)", text):
        assert parse(shlex.split(line, comments=True))["command"] == line.split()[0]


def test_site_lists_every_page_and_package():
    config = (ROOT / "nbs/_quarto.yml").read_text(encoding="utf-8")
    packages = sorted(path.name for path in ROOT.glob("nbs/[0-9]*"))
    assert re.findall(r'contents: "(\w+)/\*.ipynb"', config) == packages
    listed = re.findall(r"(?m)^ +- (\S+\.(?:md|ipynb))$", config)
    pages = [*ROOT.glob("nbs/docs/*.md"), *ROOT.glob("nbs/tutorials/*.ipynb")]
    assert sorted(listed) == sorted(page.relative_to(ROOT / "nbs").as_posix() for page in pages)


@pytest.mark.parametrize("name", ["train", "study", "sweep", "cross_validate", "Run.predict"])
def test_docstring_describes_every_parameter(name):
    function = attrgetter(name)(kgenb)
    for parameter in inspect.signature(function).parameters.keys() - {"self"}:
        assert re.search(rf"(?m)^    (\*\*)?{parameter}: ", function.__doc__), parameter


def test_signatures_name_forwarded_keywords():
    assert inspect.signature(kgenb.study).parameters["max_epochs"].default == 500
    assert inspect.signature(kgenb.Study.predict).parameters["k"].default == 10
