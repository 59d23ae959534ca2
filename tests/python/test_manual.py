"""The README and the tutorial print what they say, and the manual's links lead somewhere."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from helpers import free_port, run

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
BLOCK = re.compile(r"(?:as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# These need root, a network or a terminal, or have tests of their own.
LEFT_OUT = (
    "./dev demo",
    "./dev dist",
    "./dev test",
    "accelctl top",
    "pip install",
    "python examples/evaluate/",
    "ssh ",
)


class Reader:
    """Follows a page in one folder, which is also the home folder on both machines."""

    def __init__(self, start, folder):
        self.start, self.folder, self.port = start, folder, free_port()
        self.environment = os.environ | {"HOME": str(folder)}
        self.exports = ""
        (folder / "examples").symlink_to(ROOT / "examples")
        (folder / "src").mkdir()
        (folder / "src/acceld").symlink_to(folder)

    def run(self, *command):
        return run(*command, cwd=self.folder, env=self.environment)

    def enter(self, line):
        """What it prints."""
        words = shlex.split(line.replace("~", str(self.folder)), comments=True)
        line = line.replace("gpu-box:7420", f"localhost:{self.port}")
        if words[:2] == ["./dev", "serve"]:
            # With a config it would listen on every interface, which a test must not.
            listen = f"--listen=127.0.0.1:{self.port if words[2:] else 0}"
            daemon = self.start(*words[2:], listen, "--backends=cpu,cuda,vulkan")
            self.environment["ACCELD_ADDRESS"] = daemon.address
        elif words[0] == "scp":
            for word in words[1:-1]:
                source = self.folder / word.removeprefix("gpu-box:")
                if not source.parent.samefile(self.folder):
                    shutil.copy(source, self.folder)
                assert (self.folder / source.name).exists()
        elif words[0] == "export":
            self.exports += line + "\n"
        elif not line.startswith(LEFT_OUT):
            return self.run("bash", "-ec", self.exports + line.removeprefix("./dev exec "))
        return ""


@pytest.mark.parametrize(
    ("page", "outputs"), [("README.md", 2), ("docs/tutorial.md", 3), ("docs/images.md", 1)]
)
def test_its_code_prints_what_it_says(start, tmp_path, page, outputs):
    reader, printed, checked = Reader(start, tmp_path), None, 0
    for name, language, text in BLOCK.findall((ROOT / page).read_text()):
        if name:
            (tmp_path / name).write_text(text)
        elif language == "python":
            printed = reader.run(sys.executable, "-c", text)
        elif language == "sh":
            printed = "".join(map(reader.enter, text.splitlines()))
        else:
            assert printed == text
            checked += 1
    assert checked == outputs


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.+)$", prose_of(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings}


def links_of(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\(([^):]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        yield (page.parent / (path or page.name)).resolve(), anchor


def test_every_relative_link_leads_to_a_file_and_a_heading():
    anchors = {page.resolve(): anchors_of(page) for page in PAGES}
    broken = [
        f"{page.name} links to {target}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors.get(target, ()))
    ]
    assert broken == []


@pytest.mark.parametrize("index", ["README.md", "docs/README.md"])
def test_an_index_links_to_every_page(index):
    pages = {page.resolve() for page in ROOT.glob("docs/*.md") if page.name != "README.md"}
    assert pages - {target for target, _ in links_of(ROOT / index)} == set()
