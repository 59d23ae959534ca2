"""Puts `acceld.v1`, generated from the proto files, into the wheel."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ProtoHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # A source distribution has its own copy.
        protos = root / "proto" if (root / "proto").is_dir() else root.parents[1] / "proto"
        self.output = tempfile.TemporaryDirectory()
        folder = self.output.name
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{protos}"]
        outputs = [f"--python_out={folder}", f"--pyi_out={folder}"]
        sources = sorted(str(path) for path in (protos / "acceld").rglob("*.proto"))
        subprocess.run([*command, *outputs, *sources], check=True)
        build_data["force_include"][f"{folder}/acceld/v1"] = "acceld/v1"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.output.cleanup()
