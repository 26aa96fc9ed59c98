"""Checks Hetu's CUDA back end on this host's GPU. A stage that fails stops no later one, and a table comes last."""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from . import environment
from .runner import run_stages
from .stages import Checks


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="stage", help="by default, those that take under nine minutes")
    parser.add_argument("--logs", type=Path, default=Path("runs/gpu-check"), help="a folder (default: %(default)s)")
    parser.add_argument("--rehearse", action="store_true", help="all stages, tiny, on the emulated GPU")
    args = parser.parse_intermixed_args()
    if args.rehearse and not os.environ.get("HETU_CUDA_PLUGIN"):
        parser.error("a rehearsal needs the stand-ins for CUDA: run scripts/check-all gpu-bundle")

    environment.prepare(args.rehearse)
    # The commands are in process groups of their own, so we have to live long enough to end them.
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(args.logs.resolve(), Path(scratch), args.rehearse)
        known = {stage.name: stage for stage in checks.default_stages() + checks.further_stages()}
        if unknown := [name for name in args.stages if name not in known]:
            parser.error(f"there is no stage '{unknown[0]}'. Choose from: {' '.join(known)}")
        title = "A rehearsal: nothing ran on a GPU." if args.rehearse else "The checks on this host's GPU."
        usual = list(known.values()) if args.rehearse else checks.default_stages()
        return run_stages([known[name] for name in args.stages] or usual, checks.logs, title)


if __name__ == "__main__":
    sys.exit(main())
