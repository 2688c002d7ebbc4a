"""The manual's commands and snippets run."""

import re
import shlex
from pathlib import Path

import pytest

from spikewatt.hwconfigs import catalog

PAGES = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
BLOCKS = [
    (page.stem, *block)
    for page in PAGES
    for block in re.findall(r"```(sh|python|yaml)\n(.*?)```", page.read_text(), re.S)
]


@pytest.mark.parametrize(("page", "kind", "code"), BLOCKS, ids=[f"{page}-{kind}" for page, kind, _ in BLOCKS])
def test_a_snippet(cli, capsys, tmp_path, monkeypatch, page, kind, code):
    monkeypatch.chdir(tmp_path)
    if kind == "yaml":
        (tmp_path / "own.yaml").write_text(code)
        assert catalog.read(tmp_path / "own.yaml").name == "own"
    elif kind == "python":
        exec(code, {})
        assert capsys.readouterr().out
    else:
        commands = [shlex.split(line.removeprefix("spikewatt "), comments=True) for line in code.splitlines()]
        assert "".join(cli(*command) for command in commands)


def test_links_lead_to_pages():
    for page in [*PAGES, PAGES[0].parents[1] / "README.md"]:
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
