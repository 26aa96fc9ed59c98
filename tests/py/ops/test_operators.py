"""Every check that a row of the operator table inherits."""

from functools import partial

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, evaluate, refused, run, total
from operator_table import CASES, convolution
from operator_table.case import Sample

DTYPES = [np.float32, np.float64]
SAMPLES = [Sample(case, call) for case in CASES for call in case.calls]
DIFFERENTIABLE_SAMPLES = [sample for sample in SAMPLES if sample.differentiable]
TWICE_DIFFERENTIABLE_SAMPLES = [
    sample
    for sample in DIFFERENTIABLE_SAMPLES
    if sample.case.twice_differentiable and sample.call is sample.case.calls[0]
]
CONVOLUTION_SAMPLES = [sample for sample in SAMPLES if sample.case in convolution.CASES]
REJECTED_SAMPLES = [Sample(case, call) for case in CASES for call in case.rejects]

# These hold a graph together, and have test files of their own.
STRUCTURAL_OPERATORS = {
    *("placeholder", "variable", "dataloader", "gradients", "output", "link", "bag_padding"),
    *("optimizer", "parameter_group", "scheduled_parameter_group", "gradient_sums", "gradient_norm"),
    "bag_padding",
    *("pipeline_send", "pipeline_receive", "typed_receive", "shard_update"),
    *("condition", "branch_result", "cond", "while_loop", "loop_variable", "loop_body", "host_function"),
    *("scan", "scan_element", "scan_carry", "scan_output"),
}

# With unknown sizes these have no shape until they run.
SHAPED_BY_THE_RUN = {"squeeze_op", "apply.choose", "apply.gather_nd", "gatherCommunicate_op"}

STEP = 1e-6
FINITE_DIFFERENCE_TOLERANCE = 1e-7
MOST_ELEMENTS_PROBED_ONE_BY_ONE = 64


def check_value(sample, ctx, dtype, optimize=True, as_variables=False):
    nodes, feeds = sample.leaves(ctx, dtype, as_variables)
    (result,) = evaluate([sample.build(nodes)], ctx, feeds, sample.case.training, optimize=optimize)
    assert result.dtype == sample.result_dtype(dtype)
    assert_close(result, sample.expected, sample.tolerance(dtype))


def compute_gradients(sample, ctx, dtype, optimize, upstream):
    nodes, feeds = sample.leaves(ctx, dtype)
    seed = ht.Variable("upstream", dtype=dtype)
    feeds[seed] = upstream.astype(dtype)
    # A fed scalar has shape (1,), so a rank-0 output takes its element.
    wanted = [nodes[position] for position in sample.differentiable]
    gradients = ht.gradients(sample.build(nodes), wanted, insert_grad=seed if upstream.ndim else seed[0])
    results = evaluate(gradients, ctx, feeds, sample.case.training, optimize=optimize)
    assert [result.dtype for result in results] == [dtype] * len(wanted)
    return results


def finite_differences(sample, position, upstream, rng):
    """Directions in one input, as rows, and the slope of sum(reference * upstream) along each."""
    array = sample.arrays[position]
    small = array.size <= MOST_ELEMENTS_PROBED_ONE_BY_ONE
    directions = np.eye(array.size) if small else rng.uniform(-1, 1, (3, array.size))

    def moved(offset):
        arrays = list(sample.arrays)
        arrays[position] = array + offset.reshape(array.shape)
        return sample.reference(arrays)

    return directions, [np.sum((moved(STEP * d) - moved(-STEP * d)) * upstream) / (2 * STEP) for d in directions]


def draw_upstream(sample, rng):
    # Its mean is not 0, so that a long sum of it is not small by cancellation.
    return np.asarray(rng.normal(0.5, 1, sample.expected.shape), np.float32)


def check_gradients(sample, ctx):
    rng = np.random.default_rng(0)
    upstream = draw_upstream(sample, rng)
    probes = [finite_differences(sample, position, upstream, rng) for position in sample.differentiable]
    for optimize in (False, True):
        singles, doubles = (compute_gradients(sample, ctx, dtype, optimize, upstream) for dtype in DTYPES)
        for position, (directions, slopes), single, double in zip(
            sample.differentiable, probes, singles, doubles, strict=True
        ):
            assert double.shape == sample.arrays[position].shape
            assert_close(directions @ np.ravel(double), slopes, FINITE_DIFFERENCE_TOLERANCE)
            assert_close(single, double, sample.tolerance(np.float32))


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_value(sample, ctx, optimize):
    for dtype in DTYPES:
        check_value(sample, ctx, dtype, optimize)


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_value_with_shapes_known_at_construction(sample, ctx):
    check_value(sample, ctx, np.float32, as_variables=True)


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_declared_sizes_propagate(sample, cpu, rng):
    """With all sizes unknown, and then with some. Whatever a node says of its shape must be true."""
    for share in (1, 0.5, 0.2):

        def declare(shape, share=share):
            return [None if rng.random() < share else size for size in shape]

        nodes, feeds = sample.leaves(cpu, np.float32, declare=declare)
        output = sample.build(nodes)
        if output.shape is not None:
            assert [size or 0 for size in output.shape] == [
                0 if size is None else actual for size, actual in zip(output.shape, sample.expected.shape, strict=True)
            ]
        else:
            assert sample.case.name in SHAPED_BY_THE_RUN or any(tensor.is_sparse for tensor in sample.call.inputs)
    assert_close(evaluate([output], cpu, feeds, sample.case.training)[0], sample.expected, sample.tolerance(np.float32))


@pytest.mark.parametrize("level", ["baseline", "avx2"])
@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_value_at_a_lower_simd_level(sample, level, cpu, monkeypatch):
    monkeypatch.setenv("HETU_SIMD", level)
    check_value(sample, cpu, np.float32)


@pytest.mark.parametrize("sample", DIFFERENTIABLE_SAMPLES, ids=str)
def test_gradients(sample, ctx):
    check_gradients(sample, ctx)


@pytest.mark.parametrize("sample", TWICE_DIFFERENTIABLE_SAMPLES, ids=str)
def test_second_derivatives(sample, ctx, optimize, rng):
    """Moves the inputs and the starting gradient along a line, and differentiates a mix of the gradients along it."""

    def random_like(array):
        return ht.Variable("random", value=rng.normal(size=array.shape), trainable=False, dtype=np.float64)

    distance = ht.Variable("distance", dtype=np.float64)
    nodes, feeds = sample.leaves(ctx, np.float64)
    for position in sample.differentiable:
        nodes[position] += distance[0] * random_like(sample.arrays[position])
    output = sample.build(nodes)
    # Squared, so that the starting gradient moves too.
    loss = total(output * output * random_like(np.atleast_1d(sample.expected)))
    gradients = ht.gradients(loss, [nodes[position] for position in sample.differentiable])
    mix = sum(
        total(gradient * random_like(sample.arrays[position]))
        for gradient, position in zip(gradients, sample.differentiable, strict=True)
    )
    executor = ht.Executor([mix, *ht.gradients(mix, [distance])], ctx=ctx, optimize=optimize)
    (behind, _), (_, slope), (ahead, _) = (
        run(executor, feeds | {distance: np.array([offset])}, training=sample.case.training)
        for offset in (-STEP, 0, STEP)
    )
    assert_close(slope, (ahead - behind) / (2 * STEP), FINITE_DIFFERENCE_TOLERANCE)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.mark.parametrize("case", [case for case in CASES if case.torch], ids=str)
def test_agrees_with_pytorch(case, torch, ctx, rng):
    samples = [Sample(case, call) for call in case.calls if all(0 not in tensor.shape for tensor in call.inputs)]
    assert samples
    for sample in samples:
        tensors = [
            torch.tensor(array, requires_grad=i in sample.differentiable) for i, array in enumerate(sample.arrays)
        ]
        theirs = sample.call.apply(partial(case.torch, torch), tensors)
        nodes, feeds = sample.leaves(ctx, np.float64)
        (ours,) = evaluate([sample.build(nodes)], ctx, feeds, case.training)
        # Where PyTorch gives rank 0, the classic operators give shape (1,).
        assert_close(np.atleast_1d(ours), np.atleast_1d(theirs.detach().double().numpy()))
        if sample.differentiable:
            upstream = draw_upstream(sample, rng)
            wanted = [tensors[position] for position in sample.differentiable]
            expected = torch.autograd.grad((theirs * torch.tensor(upstream)).sum(), wanted, materialize_grads=True)
            for gradient, other in zip(
                compute_gradients(sample, ctx, np.float64, True, upstream), expected, strict=True
            ):
                assert_close(gradient, other.numpy())


@pytest.mark.parametrize("sample", CONVOLUTION_SAMPLES, ids=str)
def test_portable_convolution(sample, cpu, monkeypatch):
    monkeypatch.setenv("HETU_ONEDNN", "0")
    for optimize in (False, True):
        check_value(sample, cpu, np.float32, optimize)
    if sample.differentiable:
        check_gradients(sample, cpu)


@pytest.mark.parametrize("as_variables", [False, True], ids=["fed", "variables"])
@pytest.mark.parametrize("sample", REJECTED_SAMPLES, ids=str)
def test_rejection(sample, as_variables, ctx):
    nodes, feeds = sample.leaves(ctx, np.float32, as_variables)
    with pytest.raises(ht.HetuError, match=r"\.py:\d+") as caught:
        evaluate([sample.build(nodes)], ctx, feeds, sample.case.training)
    assert isinstance(caught.value, sample.case.error)


@pytest.mark.parametrize("by_keyword", [True, False], ids=["keywords", "positions"])
@pytest.mark.parametrize("case", [case for case in CASES if case.parameters], ids=str)
def test_classic_signature_ends_with_ctx(case, by_keyword, ctx, monkeypatch):
    function, made = getattr(ht, case.name), []

    def with_ctx(*arguments):
        keywords = dict(zip(case.parameters, arguments, strict=True))
        made.append(function(**keywords, ctx=ctx) if by_keyword else function(*arguments, ctx))
        return made[-1]

    monkeypatch.setattr(ht, case.name, with_ctx)
    fullest_call = max(case.calls, key=lambda call: len(call.arguments))
    check_value(Sample(case, fullest_call), ctx, np.float32)
    assert [node.ctx for node in made] == [ctx]


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.parameters and case.calls[0].inputs and not case.build], ids=str
)
def test_string_for_a_tensor_is_a_type_error(case):
    call = case.calls[0]
    with refused(TypeError):
        call.apply(getattr(ht, case.name), ["tensor"] * len(call.inputs))


def test_every_constructor_has_a_row():
    constructors = {name for name in dir(ht) if name.endswith("_op")} - {
        "placeholder_op",
        "dataloader_op",
        "iterable_op",
        "parquet_op",
    }
    constructors -= {"pipeline_send_op", "pipeline_receive_op"}
    constructors -= {"parameterServerCommunicate_op", "parameterServerSparsePull_op"}
    assert constructors == {case.name for case in CASES if case.name.endswith("_op")}


def test_every_registered_operator_has_a_row(ctx):
    pending = [sample.build(sample.leaves(ctx, np.float32)[0]) for sample in SAMPLES]
    reached = set()
    while pending:
        node = pending.pop()
        reached.add(node.operator_name)
        pending.extend(node.inputs)
    assert set(ht._core.operator_names()) - STRUCTURAL_OPERATORS - reached == set()
