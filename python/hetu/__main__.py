"""The command line: `python -m hetu info`."""

import argparse
import os
import platform

import numpy as np

from . import _core


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m hetu")
    parser.add_argument("command", choices=["info"], help="info: versions, SIMD level, libraries and devices")
    parser.parse_args()
    package = os.path.dirname(__file__)
    ours = [("Python", platform.python_version()), ("NumPy", np.__version__), ("CMake prefix", package)]
    for name, value in [*_core.build_info(), *ours]:
        print(f"{name + ':':14}{value}")


if __name__ == "__main__":
    main()
