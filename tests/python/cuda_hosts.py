"""Hosts that the CUDA test double poses as. tests/drivers/cuda/host.h explains the words."""

import os
from pathlib import Path

DOUBLE = Path(__file__).resolve().parents[2] / "bazel-bin/tests/drivers/cuda/libcuda_double.so"

HOSTS = {
    "hopper": "driver=580 gpu=H100",
    "ampere": "driver=580 gpu=A100",
    "volta": "driver=580 gpu=V100",
    "pascal": "driver=580 gpu=P100",
    "535": "driver=535 gpu=A100",
    "550": "driver=550 gpu=A100",
    "575": "driver=575 gpu=H100",
    "vgpu": "driver=580 gpu=A100,vgpu,mib=4096",
    "exclusive": "driver=580 gpu=H100,exclusive",
    "prohibited": "driver=580 gpu=H100,prohibited",
    "mig": "driver=580 gpu=A100,mig=1+2",
    "mps": "driver=580 gpu=H100 mps",
    "mixed": "driver=580 gpu=H100 gpu=V100 gpu=T4",
}


class CudaHost:
    """An installation with the double in place of NVIDIA's driver, NVML and cuBLAS."""

    def __init__(self, prefix: Path, host: str, cublas: int | None = None) -> None:
        self.prefix = prefix
        folder = prefix / "lib"
        folder.mkdir()
        self.cublas = cublas or (13 if "driver=580" in HOSTS.get(host, host) else 12)
        for name in ("libcuda.so.1", "libnvidia-ml.so.1", f"libcublas.so.{self.cublas}"):
            (folder / name).symlink_to(DOUBLE.resolve(strict=True))
        (folder / "futexes").write_bytes(bytes(4096))
        self.pose_as(host)

    def pose_as(self, host: str) -> None:
        """`host` is a name in HOSTS, or a description. Only processes that start later see it."""
        draft = self.prefix / "host"
        draft.write_text(f"{HOSTS.get(host, host)} cublas={self.cublas}")
        draft.replace(self.prefix / "lib/host")

    def wrapper(self, **variables: str) -> tuple[str, ...]:
        """A command's prefix. These installations come after the double's."""
        others = variables.pop("ACCELD_RUNTIME_PATH", os.getenv("ACCELD_RUNTIME_PATH", ""))
        variables["ACCELD_RUNTIME_PATH"] = f"{self.prefix}:{others}"
        settings = (f"{name}={value}" for name, value in variables.items())
        return ("env", "--unset=CUDA_VISIBLE_DEVICES", *settings)
