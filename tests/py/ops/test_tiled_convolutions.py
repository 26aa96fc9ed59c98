"""Each way through the CPU's own convolution kernels, in each precision, against the portable float64 kernels."""

import numpy as np
import pytest

import hetu as ht
from helpers import assert_close, run

LEVELS = ["baseline", "avx2", "avx512"]

# The images, the outputs, the kernel, the window, and what the plan has to name.
CASES = {
    "square": ((2, 35, 13, 18), 21, (3, 3), {"padding": 1}, "Winograd 4x4"),
    "dilated": ((2, 35, 23, 29), 40, (3, 3), {"padding": 2, "dilation": (2, 3)}, "Winograd 4x4"),
    "dilated_5x5": ((1, 35, 19, 22), 40, (5, 5), {"padding": 4, "dilation": 2}, "Winograd 2x2"),
    "row_3": ((2, 67, 2, 61), 50, (1, 3), {"padding": (0, 1)}, "Winograd 1x4"),
    "row_5": ((2, 67, 1, 99), 70, (1, 5), {"padding": (1, 4), "dilation": 2}, "Winograd 1x2"),
    "column_3": ((2, 67, 61, 2), 50, (3, 1), {"padding": 1}, "Winograd 4x1"),
    "column_5": ((2, 67, 99, 1), 70, (5, 1), {"padding": (2, 0)}, "Winograd 2x1"),
    "halved": ((2, 35, 25, 18), 50, (4, 4), {"padding": 1, "stride": 2}, "Winograd 3x3"),
    "halved_3x3": ((2, 67, 31, 24), 70, (3, 3), {"padding": (1, 3), "stride": 2}, "Winograd 8x8"),
    "halved_few_tiles": ((2, 67, 16, 24), 69, (3, 3), {"padding": 1, "stride": 2}, "Winograd 4x4"),
    "stem": ((3, 3, 21, 37), 19, (7, 7), {"padding": 3, "stride": 2}, "direct"),
    "odd_terms": ((3, 21, 11, 13), 17, (3, 3), {"padding": 1, "stride": 2}, "direct"),
    "few_tiles": ((2, 83, 7, 8), 77, (3, 3), {"padding": 1}, "Winograd"),
    "few_windows": ((3, 133, 5, 6), 121, (3, 3), {"padding": 1, "stride": (2, 1)}, "direct"),
    "few_pixels": ((3, 611, 5, 5), 230, (1, 1), {"stride": 2}, "direct"),
    "thin": ((2, 3, 37, 300), 4, (3, 3), {"padding": (1, 4)}, "planar"),
    "one_output": ((2, 37, 45, 23), 1, (5, 2), {}, "planar"),
    "thin_with_gaps": ((2, 2, 31, 43), 19, (2, 4), {"padding": 1, "stride": 3}, "planar"),
    "pointwise": ((3, 37, 5, 7), 21, (1, 1), {}, "matmul"),
    "patches": ((2, 3, 12, 15), 21, (4, 5), {"stride": (4, 5)}, "matmul"),
}


@pytest.fixture
def set_threads():
    before = ht.get_num_threads()
    yield ht.set_num_threads
    ht.set_num_threads(before)


def arrays_of(case, rng):
    """Images, filters and a gradient whose values every dtype holds."""
    images, outputs, kernel, window, _ = CASES[case]
    filters = (outputs, images[1], *kernel)
    shape = ht.conv2d_op(ht.Variable("x", shape=images), ht.Variable("filters", shape=filters), **window).shape
    return [rng.integers(-127, 128, each).astype(np.float32) / 128 for each in (images, filters, shape)]


def convolve(case, arrays, ctx, dtype=np.float32, steady=False, amp=None):
    """The result and both gradients, and the plan. A steady filter is packed ahead of the run."""
    x, gradient = ht.Variable("x", dtype=dtype), ht.Variable("gradient", dtype=dtype)
    filters = ht.Variable("filters", value=arrays[1] if steady else None, dtype=dtype)
    y = ht.conv2d_op(x, filters, **CASES[case][3])
    executor = ht.Executor([y, *ht.gradients(y, [x, filters], gradient)], ctx=ctx, amp=amp)
    feeds = {x: arrays[0], gradient: arrays[2]} | ({} if steady else {filters: arrays[1]})
    if amp:
        # Whatever a kernel fails to write then shows as NaN.
        run(executor, {node: array * np.nan for node, array in feeds.items()})
    return run(executor, feeds), str(executor.explain("default", feeds))


@pytest.mark.parametrize(
    ("level", "threads", "steady"), [("baseline", 2, False), ("avx2", 1, True), ("avx512", 3, False)]
)
@pytest.mark.parametrize("case", CASES)
def test_float32(case, level, threads, steady, cpu, rng, set_threads, monkeypatch):
    monkeypatch.setenv("HETU_SIMD", level)
    set_threads(threads)
    arrays = arrays_of(case, rng)
    results, plan = convolve(case, arrays, cpu, steady=steady)
    assert CASES[case][4] in plan
    for result, expected in zip(results, convolve(case, arrays, cpu, np.float64)[0], strict=True):
        assert_close(result, expected)


@pytest.mark.parametrize(
    ("amp", "level", "steady"), [("bf16", "avx512", False), ("bf16", "avx512", True), ("fp16", "avx512", False)]
)
@pytest.mark.parametrize("case", CASES)
def test_half_precision_rounds_only_factors_and_results(case, amp, level, steady, cpu, rng, monkeypatch):
    monkeypatch.setenv("HETU_SIMD", level)
    arrays = arrays_of(case, rng)
    nearby = [array * np.float32(1 + 2**-13) for array in arrays]
    results, _ = convolve(case, nearby, cpu, steady=steady, amp=amp)
    for result, expected in zip(results, convolve(case, arrays, cpu, np.float64)[0], strict=True):
        np.testing.assert_allclose(result, expected, 2**-8 if amp == "bf16" else 2**-11, 1e-5 * abs(expected).max())


@pytest.mark.parametrize("level", LEVELS[:2])
@pytest.mark.parametrize("case", ["square", "odd_terms"])
def test_bf16_without_its_arithmetic(case, level, cpu, rng, monkeypatch):
    test_half_precision_rounds_only_factors_and_results(case, "bf16", level, False, cpu, rng, monkeypatch)


@pytest.mark.parametrize(
    "case", ["dilated", "row_5", "column_3", "halved", "halved_3x3", "few_tiles", "odd_terms", "thin"]
)
@pytest.mark.parametrize("amp", [None, "bf16"])
def test_a_bad_pixel_reaches_only_its_own_windows(case, amp, cpu, rng):
    for spoilt in (0, 2):
        arrays = arrays_of(case, rng)
        _, channels, height, width = arrays[spoilt].shape
        arrays[spoilt][-1, channels - 1, height // 2, width // 2] = np.nan
        expected = convolve(case, arrays, cpu, np.float64)[0]
        # Only some kernels multiply the gradient by the zeros of the padding.
        for result, exact in list(zip(convolve(case, arrays, cpu, amp=amp)[0], expected, strict=True))[
            : 3 - spoilt // 2
        ]:
            np.testing.assert_allclose(result, exact, 2**-8 if amp else 1e-5, 1e-3)


@pytest.mark.parametrize("case", ["square", "few_tiles", "few_windows", "thin"])
def test_many_threads(case, cpu, rng, set_threads):
    arrays = arrays_of(case, rng)
    expected = convolve(case, arrays, cpu, np.float64)[0]
    set_threads(24)
    for result, exact in zip(convolve(case, arrays, cpu)[0], expected, strict=True):
        assert_close(result, exact)


def test_a_filter_in_bf16_needs_no_amp(cpu, rng):
    arrays = arrays_of("odd_terms", rng)
    filters = ht.Variable("filters", value=arrays[1], dtype="bfloat16", trainable=False)
    y = ht.conv2d_op(ht.Variable("x", value=arrays[0]), filters, **CASES["odd_terms"][3])
    assert_close(run(ht.Executor([y], ctx=cpu))[0], convolve("odd_terms", arrays, cpu, np.float64)[0][0])


@pytest.mark.parametrize("stride", [1, 2])
def test_few_outputs_take_in_the_work_after_them(stride, cpu, rng):
    def values(*shape):
        return ht.Variable("values", value=rng.standard_normal(shape, np.float32))

    y = ht.conv2d_transpose_op(values(2, 5, 9, 11), values(5, 3, 3, 3), 1, stride)
    y = ht.relu_gradient_op(values(*y.shape), ht.relu_op(y + values(1, 3, 1, 1) + values(*y.shape)))
    fused, plain = (ht.Executor([y], ctx=cpu, optimize=optimize) for optimize in (True, False))
    assert_close(run(fused)[0], run(plain)[0])
    steps = [step.split()[0] for step in fused.explain("default", {}).steps if "only after" not in step]
    assert steps == ["tiled_conv", "copy"]
