"""The manual's commands and snippets run."""

import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest

from spikewatt.hwconfigs import catalog
from spikewatt.studies.pair import training

ROOT = Path(__file__).parents[1]
PAGES = [*sorted((ROOT / "docs").glob("*.md")), ROOT / "README.md", ROOT / "reports/README.md"]
BLOCKS = [
    (page.stem, kind, code)
    for page in PAGES
    for kind, code in re.findall(r"```(sh|console|python|yaml)\n(.*?)```", page.read_text(), re.S)
    if not code.startswith("scripts/")
]


@pytest.mark.parametrize(("page", "kind", "code"), BLOCKS, ids=[f"{page}-{kind}" for page, kind, _ in BLOCKS])
def test_a_snippet(cli, capsys, tmp_path, monkeypatch, request, page, kind, code):
    """A `console` block needs what a test lacks, such as the user's own files, so it is only parsed."""
    monkeypatch.chdir(tmp_path)
    if kind == "yaml":
        (path := tmp_path / "own.yaml").write_text(code)
        assert training.recipe(path).epochs == 24 if page == "study" else catalog.read(path).name == "own"
    elif kind == "python":
        monkeypatch.setitem(sys.modules, "snippet", module := ModuleType("snippet"))
        exec(code, vars(module))
        assert capsys.readouterr().out
    else:
        if kind == "sh" and "mnist" in code:
            monkeypatch.setenv("SPIKEWATT_DATA", str(request.getfixturevalue("shared")))
        commands = [shlex.split(line.removeprefix("spikewatt "), comments=True) for line in code.splitlines()]
        assert "".join(cli(*command, *["--help"] * (kind == "console")) for command in commands)


def test_links_lead_to_pages():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
