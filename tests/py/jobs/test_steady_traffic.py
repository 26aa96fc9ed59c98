"""What a steady step asks of MPI, as a library that is loaded before MPI's own counts it."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

import hetu as ht
from hetu import Parallel, nn
from jobs import ON_CPUS, run_job

COUNTER = """
#include <dlfcn.h>
long messages, collectives;
#define COUNT(call, counter)                                                               \\
  int MPI_##call(long a, long b, long c, long d, long e, long f, long g, long h) {         \\
    __atomic_add_fetch(&counter, 1, __ATOMIC_RELAXED);                                     \\
    int (*real)() = dlsym(dlopen("libmpi.so.12", RTLD_NOW | RTLD_NOLOAD), "PMPI_" #call);  \\
    return real(a, b, c, d, e, f, g, h);                                                   \\
  }
COUNT(Isend, messages)
COUNT(Iallreduce_c, collectives)
COUNT(Iallgather_c, collectives)
COUNT(Ireduce_scatter_block_c, collectives)
"""
STEPS = 10
OPTIONS = {
    "replicas": {"comm_mode": "AllReduce"},
    "zero": {"parallel": Parallel(zero=3)},
    "tensor": {"parallel": Parallel(tensor=4)},
    "mixed": {"parallel": Parallel(tensor=2, zero=1)},
}


def count_calls(library):
    counters = [ctypes.c_long.in_dll(ctypes.CDLL(library), name) for name in ("messages", "collectives")]
    results = {}
    for name, options in OPTIONS.items():
        x, layers = ht.Variable("x"), [each for _ in range(4) for each in (nn.Linear(256, 256), nn.ReLU())]
        loss = (nn.Sequential(*layers)(x) ** 2).mean()
        schedule = ht.lr.ExponentialScheduler(0.01, 0.9)
        executor = ht.Executor([loss, ht.optim.AdamOptimizer(schedule).minimize(loss)], **options)
        feeds = {x: np.ones((16, 256))}
        for _ in range(3):
            executor.run(feed_dict=feeds)
        before = [counter.value for counter in counters]
        for _ in range(STEPS):
            executor.run(feed_dict=feeds)
        calls = [(counter.value - start) / STEPS for counter, start in zip(counters, before, strict=True)]
        planned = sum(" by MPI" in line for line in executor.explain(feed_dict=feeds).steps)
        results[name] = *calls, planned
    return results


def test_a_steady_step_sends_only_collectives(tmp_path):
    if shutil.which("cc") is None or not dict(ht._core.build_info())["MPI"].startswith("MPICH"):
        pytest.skip("needs a C compiler, and a build on MPICH")
    library = str(tmp_path / "counter.so")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-std=gnu17", "-xc", "-", "-o", library], input=COUNTER, text=True, check=True
    )
    for results in run_job(count_calls, library, workers=4, environment=ON_CPUS | {"LD_PRELOAD": library}).values:
        for messages, collectives, planned in results.values():
            # Beyond the plan's, the ranks compare their learning rates and, under `parallel`, their feeds.
            assert messages == 0 and 0 < planned <= collectives <= planned + 2
