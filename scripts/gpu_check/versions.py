"""Prints the versions of Hetu, the driver and the peers, and where NVIDIA's libraries were loaded from."""

import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

from hetu import _core

PACKAGES = r"numpy|torch|transformers|timm|nvidia.(cublas|cuda.nvrtc|cuda.runtime|cudnn.*|cusparse|nccl.*)"


def driver() -> str:
    if shutil.which("nvidia-smi") is None:
        return "nvidia-smi is not installed"
    query = ["nvidia-smi", "--query-gpu=driver_version,name,memory.total", "--format=csv,noheader"]
    return "; ".join(subprocess.run(query, capture_output=True, text=True, check=False).stdout.splitlines())


def packages() -> str:
    found = {f"{each.name} {each.version}" for each in metadata.distributions() if re.fullmatch(PACKAGES, each.name)}
    return ", ".join(sorted(found))


def library_folders() -> str:
    maps = Path("/proc/self/maps").read_text()
    return " ".join(sorted(set(re.findall(r"(/\S*)/lib(?:cuda|cublas|cudnn|cusparse|nccl|nvrtc)\w*\.so", maps))))


def main() -> None:
    rows = [*_core.build_info(), ("Loaded", library_folders()), ("Driver", driver()), ("Packages", packages())]
    for name, value in rows:
        print(f"{name + ':':14}{value}")


if __name__ == "__main__":
    main()
