"""Every Python block of the manual runs, and every link in it leads somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from mirage_guard import Reason
from mirage_guard.cli import app
from tests.fake_provider import FakeProvider

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_blocks_run(page, detector, drawings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    drawings["invoice"].save("invoice.png")
    namespace = {"__name__": "__main__"}
    with FakeProvider() as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        for block in blocks(page, "python"):
            exec(compile(block, page.name, "exec"), namespace)


@every_page
def test_commands_use_options_that_exist(page):
    commands = typer.main.get_command(app).commands
    for line in "".join(blocks(page, "sh")).splitlines():
        if "mirage-guard " in line:
            name, *words = shlex.split(line.rpartition("mirage-guard ")[2], comments=True)
            known = {o for p in commands[name].params for o in (*p.opts, *p.secondary_opts)}
            assert {word for word in words if word.startswith("--")} <= known, line


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


def test_every_reason_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [reason for reason in Reason if f"`{reason}`" not in reference] == []
