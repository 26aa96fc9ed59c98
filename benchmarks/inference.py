"""Batch-1 inference in Hetu, beside ONNX Runtime on the same models exported from PyTorch.

python benchmarks/inference.py [WORKLOAD[:size=value,...] ...]
"""

import io
import statistics
import sys
import warnings
from collections.abc import Callable
from unittest import mock

import numpy as np
import onnxruntime
import torch

import hetu as ht
import with_hetu
import with_torch
from rounds import take_turns, time_ratio
from run import make
from workloads import Workload

MODELS = ["mlp:batch=1", "resnet:batch=1", "transformer:batch=1,vocab=64"]

Model = Callable[[], np.ndarray]


def in_hetu(name: str, w: Workload) -> Model:
    params, x = {k: ht.Variable(k, value=v) for k, v in w.params.items()}, ht.Variable("x")
    with mock.patch.object(with_hetu, "cross_entropy", lambda logits, _: logits):
        logits = getattr(with_hetu, name)(w, params, {"x": x, "y": None})
    executor, feeds = ht.Executor([logits], ctx=ht.cpu(0)), {x: w.batches[0]["x"]}
    return lambda: executor.run(feed_dict=feeds, convert_to_numpy_ret_vals=True)[0]


def in_onnx_runtime(name: str, w: Workload) -> Model:
    params = {k: torch.from_numpy(v) for k, v in w.params.items()}
    batch_norm = torch.nn.functional.batch_norm

    def with_fresh_statistics(x: torch.Tensor, *arguments: torch.Tensor, training: bool) -> torch.Tensor:
        scale, bias = arguments[2:]
        return batch_norm(x, torch.zeros(int(x.shape[1])), torch.ones(int(x.shape[1])), scale, bias)

    class Module(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            logits: torch.Tensor = getattr(with_torch, name)(w, params, {"x": x, "y": None})
            return logits

    file, feeds = io.BytesIO(), {"x": w.batches[0]["x"]}
    patched = mock.patch.multiple(torch.nn.functional, cross_entropy=lambda x, _: x, batch_norm=with_fresh_statistics)
    with patched, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(Module(), (torch.from_numpy(feeds["x"]),), file, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = ht.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)[0]


def main() -> None:
    print(f"{'model':14}{'Hetu us':>10}{'ONNX Runtime us':>17}{'speed':>8}")
    for spec in sys.argv[1:] or MODELS:
        name, workload = make(spec)
        models = [in_hetu(name, workload), in_onnx_runtime(name, workload)]
        expected = models[1]()
        np.testing.assert_allclose(models[0](), expected, atol=1e-4 * np.abs(expected).max())
        ours, theirs = take_turns(models)
        times = f"{1e6 * statistics.median(ours):10.1f}{1e6 * statistics.median(theirs):17.1f}"
        print(f"{name:14}{times}{time_ratio(theirs, ours):8.2f}", flush=True)


if __name__ == "__main__":
    main()
