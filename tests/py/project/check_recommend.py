"""check_recommend.py SERVER: the C++ example serves while the Python one trains, and ends with that one's scores."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hetu as ht

EXAMPLE = Path(__file__).parents[3] / "examples" / "recommend.py"
USERS, ITEMS = ["user4", "user5", "stranger"], ["item8", "item8", "item8"]


def scores_of(server):
    server.stdin.writelines(f"{user} {item}\n" for user, item in zip(USERS, ITEMS, strict=True))
    server.stdin.flush()
    return [float(server.stdout.readline()) for _ in USERS]


def check(program, folder):
    def train(epochs):
        arguments = "--output", folder, "--epochs", str(epochs), "--device", "cpu"
        subprocess.run([sys.executable, EXAMPLE, *arguments], check=True, timeout=300)
        model = ht.load_model(folder / "model.hetu")
        model.update(max((folder / "checkpoints").iterdir()))
        return model(USERS, ITEMS)[0]

    first, command = train(1), [program, folder / "model.hetu", folder / "checkpoints"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        np.testing.assert_allclose(scores_of(server), first, rtol=1e-4)
        last, deadline = train(3), time.monotonic() + 60
        assert last[0] > 0.7 > 0.3 > last[1] and not np.allclose(first, last, rtol=1e-3)
        while not np.allclose(scores_of(server), last, rtol=1e-4):
            assert time.monotonic() < deadline, "the server has not taken the last checkpoint"
    assert server.returncode == 0


with tempfile.TemporaryDirectory() as temporary:
    check(sys.argv[1], Path(temporary))
