"""The costs that are not arithmetic: the import, one call of `run`, planning, and the plans of many shapes.

python benchmarks/overheads.py
"""

import statistics
import subprocess
import sys
import time
from functools import partial

import numpy as np

import hetu as ht
from harness import memory_mb
from rounds import take_turns
from run import make
from with_hetu import build_executor


def report_import() -> None:
    imports = [partial(subprocess.check_call, [sys.executable, "-c", f"import {name}"]) for name in ("hetu", "numpy")]
    ours, numpys = map(statistics.median, take_turns(imports))
    print(f"import hetu: {ours:.3f} s, against {numpys:.3f} s for NumPy")


def report_run() -> None:
    x = ht.Variable("x")
    executor, feeds = ht.Executor([ht.relu_op(x)], ctx=ht.cpu(0)), {x: np.ones(4, np.float32)}
    (times,) = take_turns([lambda: executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)])
    print(f"run of one node, from NumPy to NumPy: {1e6 * statistics.median(times):.1f} us")


def seconds_to_plan(spec: str) -> float:
    name, workload = make(spec)
    executor, _, nodes = build_executor(name, workload, "cpu")
    start = time.perf_counter()
    executor.explain(feed_dict={nodes[k]: v for k, v in workload.batches[0].items()})
    return time.perf_counter() - start


def report_planning() -> None:
    models = {"transformer:width=8,layers={}": 1, "resnet:width=4,blocks={}": 1, "lstm:batch=8,steps={}": 10}
    for spec, least in models.items():
        counts = [least * 10**power for power in range(4)]
        times = np.min([[seconds_to_plan(spec.format(count)) for count in counts] for _ in range(3)], axis=0)
        figures = ", ".join(f"{1e3 * seconds:.1f}" for seconds in times)
        print(f"planning {spec.format(counts)}: {figures} ms; ratios {np.round(times[1:] / times[:-1], 1)}")


def report_shapes() -> None:
    name, workload = make("mlp:batch=3000")
    executor, _, nodes = build_executor(name, workload, "cpu")
    resident = []
    for step, rows in enumerate(np.random.default_rng(0).permutation(3000)[:2000], 1):
        executor.run(feed_dict={nodes[k]: v[: rows + 1] for k, v in workload.batches[0].items()})
        if step in (100, 1000, 2000):
            resident.append(f"{memory_mb('VmRSS'):.0f} MB after {step}")
    print(f"different batch shapes: {', '.join(resident)}")


if __name__ == "__main__":
    # Planning comes last: malloc keeps what its large graphs free, which would count as resident.
    for report in (report_import, report_run, report_shapes, report_planning):
        report()
