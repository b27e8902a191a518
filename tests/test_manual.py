"""The manual's commands run as it shows them, and its links lead somewhere."""

import re
import shlex
import shutil

import pytest
import typer
from support import ROOT, ortfuzz

from ortfuzz.fuzz.cli.commands import application

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SHOWN = [block for page in PAGES for block in re.findall(r"```console\n\$ ortfuzz (.*?)```", page.read_text(), re.S)]
EXAMPLE = "crashers/DivMulFusion/3b88e034"


def plain(text):
    return re.sub(r"\s+", " ", re.sub(r"\b[0-9a-f]{8}\b|\d[\d,.]*", "N", text)).strip()


@pytest.mark.parametrize("block", SHOWN, ids=lambda block: block.split()[0])
def test_a_command_prints_what_its_page_shows(block, tmp_path, monkeypatch):
    shutil.copytree(ROOT / EXAMPLE, tmp_path / EXAMPLE)
    for name in ("model.onnx", "inputs.npz"):
        shutil.copy(ROOT / EXAMPLE / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    command, *lines = block.splitlines()
    printed = plain(ortfuzz(*shlex.split(command), as_json=False).text)
    assert [line for line in lines if line != "..." and plain(line) not in printed] == []


def test_every_other_command_has_the_options_that_it_is_given():
    commands = typer.main.get_command(application()).commands
    lines = [line for page in PAGES for line in re.findall(r"(?:^|`)ortfuzz (\w+ [^`#\n]*)", page.read_text(), re.M)]
    used = {
        (words[0], word)
        for words in map(str.split, lines)
        for word in re.findall(r"(?<!\S)--[\w-]+", re.sub("'.*'", "", " ".join(words)))
    }
    known = {
        (name, flag)
        for name, each in commands.items()
        for option in each.params
        for flag in (*option.opts, *option.secondary_opts)
    }
    assert len(used) > 30 and used - known == {("COMMAND", "--help")}


def test_every_link_leads_to_a_file_and_its_heading():
    def headings(path):
        return {
            re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-")
            for each in re.findall("^#+ (.*)", path.read_text(), re.M)
        }

    links = [
        (page, *link.partition("#")[::2])
        for page in PAGES
        for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())
    ]
    targets = [(page.parent / name if name else page, heading) for page, name, heading in links]
    assert [
        (path.name, heading)
        for path, heading in targets
        if not path.exists() or (heading and heading not in headings(path))
    ] == []
