"""The environment variables that all stages share."""

import importlib.util
import os
from pathlib import Path


def package_folders(name: str) -> list[Path]:
    """Without importing it: the runner must outlive a package that crashes."""
    spec = importlib.util.find_spec(name)
    return [Path(folder) for folder in spec.submodule_search_locations or []] if spec else []


def prepare(rehearsal: bool) -> None:
    # The bundle's Hetu does not lie beside NVIDIA's wheels, and cuDNN opens its own parts by name.
    libraries = [folder / "lib" for folder in package_folders("hetu")]
    libraries += [folder / part / "lib" for folder in package_folders("nvidia") for part in ("cu13", "cudnn", "nccl")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [*map(str, libraries), os.environ.get("LD_LIBRARY_PATH")]))
    os.environ.update(PYTHONUNBUFFERED="1", PYTHONFAULTHANDLER="1", HF_HUB_OFFLINE="1")
    os.environ.setdefault("HETU_CUDA_GRAPHS", "require")
    os.environ.setdefault("NCCL_DEBUG", "WARN")
    # Either would let a stage pass without the GPU.
    os.environ.pop("HETU_DEVICE_MAP", None)
    if not rehearsal:
        os.environ.pop("HETU_CUDA_PLUGIN", None)
