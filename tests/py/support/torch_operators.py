"""Compares `from_torch` with PyTorch on that library's own database of operators.

python tests/py/support/torch_operators.py [--samples N] [--part I/N] [NAME ...]
"""

import argparse
import collections
import warnings

import numpy as np
import torch
from torch.utils import _pytree

import hetu as ht

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # about packages that only PyTorch's own tests need
    from torch.testing._internal.common_methods_invocations import op_db

OPERATORS = {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cpu")}
OPERATORS = {name: op for name, op in OPERATORS.items() if not name.startswith("jiterator")}  # These need a GPU.
AGREES, REFUSED, RANDOM, WRONG = "agrees", "refused", "random", "WRONG"


class Calling(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.function = lambda x, args, kwargs: op(x, *args, **kwargs)

    def forward(self, x, args, kwargs):
        return self.function(x, args, kwargs)


def tensors_in(tree):
    return [leaf for leaf in _pytree.tree_leaves(tree) if torch.is_tensor(leaf)]


def assert_agrees(ours, theirs, what):
    wanted = theirs.detach().to_dense()
    wanted = (wanted.float() if wanted.dtype == torch.bfloat16 else wanted).numpy(force=True)
    assert ours.shape == wanted.shape or ((ours.shape, wanted.shape) == ((1,), ()) and what != "a value"), what
    finite = np.abs(wanted[np.isfinite(wanted)].astype(np.float64))
    np.testing.assert_allclose(ours, wanted, rtol=2e-4, atol=2e-5 * max(finite.max(initial=0), 1), err_msg=what)


def compare(op, sample):
    module, call = Calling(op), (sample.input, sample.args, sample.kwargs)
    inputs = tensors_in(call)
    model = ht.from_torch(module, call)
    nodes = [ht.Variable("x", dtype=str(x.dtype).removeprefix("torch.")) for x in inputs]
    remaining = iter(nodes)
    returned = model(*_pytree.tree_map_only(torch.Tensor, lambda _: next(remaining), call))
    outputs = [leaf for leaf in _pytree.tree_leaves(returned) if isinstance(leaf, ht.Op)]
    feeds = {node: x.detach().clone() for node, x in zip(nodes, inputs, strict=True)}
    expected = tensors_in(module(*call))
    assert len(outputs) == len(expected)

    def evaluate(wanted):
        return ht.Executor(wanted, ctx=ht.cpu(0)).run(feed_dict=feeds, convert_to_numpy_ret_vals=True) if wanted else []

    for ours, theirs in zip(evaluate(outputs), expected, strict=True):
        assert_agrees(ours, theirs, "a value")
    pairs = [(node, y) for node, y in zip(outputs, expected, strict=True) if y.requires_grad]
    targets = [(node, x) for node, x in zip(nodes, inputs, strict=True) if x.requires_grad]
    if not (pairs and targets and op.supports_autograd):
        return
    seeds = [torch.randn_like(y) for _, y in pairs]
    gradients = torch.autograd.grad([y for _, y in pairs], [x for _, x in targets], seeds, allow_unused=True)
    loss = sum((node * seed.double().numpy()).sum() for (node, _), seed in zip(pairs, seeds, strict=True))
    # The term in zero gives a gradient to the inputs that get none.
    loss += sum(node.sum() * 0 for node, _ in targets)
    for ours, theirs in zip(evaluate(ht.gradients(loss, [node for node, _ in targets])), gradients, strict=True):
        assert_agrees(ours, torch.zeros(ours.shape) if theirs is None else theirs, "a gradient")


def is_random(op, sample):
    tags = []

    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            tags.extend(() if "attention" in str(function) else function.tags)
            return function(*args, **kwargs or {})

    with Watch():
        op(sample.input, *sample.args, **sample.kwargs)
    return torch.Tag.nondeterministic_seeded in tags or "empty" in op.name


def verdict_on(name, most_samples):
    """The worst of some samples, spread evenly over all, and the reason."""
    torch.manual_seed(0)
    op, found = OPERATORS[name], {}
    samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd))
    for number in sorted({*np.linspace(0, len(samples) - 1, most_samples).round().astype(int)}) if samples else ():
        try:
            if is_random(op, samples[number]):
                found[RANDOM] = ""
                continue
            compare(op, samples[number])
            found[AGREES] = ""
        except ht.pytorch.UnsupportedError as error:
            found[REFUSED] = "; ".join(problem.partition(": in ")[0] for problem in error.problems) or str(error)
            break
        except Exception as error:
            found[WRONG] = f"sample {number}: {type(error).__name__} {' '.join(str(error).split())}"
    worst = next((kind for kind in (WRONG, REFUSED, AGREES, RANDOM) if kind in found), REFUSED)
    return worst, found.get(worst, "it has no samples")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(OPERATORS))
    parser.add_argument("--samples", type=int, default=6)
    parser.add_argument("--part", default="0/1")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    part, parts = map(int, options.part.split("/"))
    counts = collections.Counter()
    for operator in options.names[part::parts]:
        verdict, reason = verdict_on(operator, options.samples)
        counts[verdict] += 1
        print(f"{verdict:8}{operator:45}{reason[:300]}", flush=True)
    print(dict(counts))
    raise SystemExit(counts[WRONG] > 0)
