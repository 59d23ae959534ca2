"""usage: develop_torch.py PACKAGE FOLDER

Builds acceld_torch's libraries in FOLDER, and puts its entry points there, as an editable install
would. It imports no PyTorch, so it takes a moment when there is nothing to do.
"""

import importlib.util
import runpy
import sys
import tomllib
from pathlib import Path


def main() -> None:
    package, folder = map(Path, sys.argv[1:])
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit("this Python has no PyTorch")
    builder = runpy.run_path(str(package / "acceld_torch/_build.py"))
    builder["build"](builder["Torch"].at(Path(spec.origin).parent), folder)
    project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
    metadata = folder / "acceld_torch.dist-info"
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    (metadata / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n{name} = {target}\n"
            for group, entries in project["entry-points"].items()
            for name, target in entries.items()
        )
    )


if __name__ == "__main__":
    main()
