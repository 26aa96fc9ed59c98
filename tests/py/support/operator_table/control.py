"""Branches, loops, assignments and the operators that run on the host."""

import io

import numpy as np
import pytest

import hetu as ht

from .case import Call, Case
from .inputs import LARGE, Input, ids, no_gradient, normal, variable


def number(value):
    return Input((1,), lambda rng: np.array([float(value)]), differentiable=False)


def repeat_tanh(count, x, w):
    return ht.while_loop(lambda _, left: left, lambda y, left: [ht.tanh_op(y * w), left - 1], [x, count])[0]


def repeated_tanh(count, x, w):
    for _ in range(int(count[0])):
        x = np.tanh(x * w)
    return x


def scanned_tanh(h, xs):
    for x in xs:
        h = np.tanh(h * x + 1)
    return h


def custom_product(a, b, ctx=None):
    return ht.custom_op(np.multiply, [a, b], lambda a, b, y, g: (g * b, g * a), ctx=ctx)


def jpeg(height, width, mode="RGB"):
    def draw(rng):
        image = pytest.importorskip("PIL.Image", reason="Pillow is not installed")
        file = io.BytesIO()
        image.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8)).convert(mode).save(file, "JPEG")
        return np.frombuffer(file.getvalue(), np.uint8)

    return Input((height, width), draw, differentiable=False, follows_dtype=False)


def decoded(data, crop, size):
    """Pixel by pixel. The sizes in the rows make every weight a short binary fraction, so rounding is exact."""
    from PIL import Image

    pixels = np.asarray(Image.open(io.BytesIO(data.tobytes())).convert("RGB"), np.float64)
    if crop:
        pixels = pixels[crop[0] : crop[0] + crop[2], crop[1] : crop[1] + crop[3]]

    def weights(extent, wanted):
        centres = np.clip((np.arange(wanted) + 0.5) * extent / wanted - 0.5, 0, extent - 1)
        return np.maximum(1 - np.abs(centres[:, None] - np.arange(extent)), 0)

    return np.rint(np.einsum("ay,bx,yxc->abc", *map(weights, pixels.shape, size), pixels))


NOISE = Input((40,), lambda rng: rng.integers(256, size=40, dtype=np.uint8), differentiable=False, follows_dtype=False)

CASES = [
    Case(
        "cond",
        lambda c, a, b: np.tanh(a) * b if c[0] else a - b * b,
        build=lambda c, a, b: ht.cond(c, lambda: ht.tanh_op(a) * b, lambda: a - b * b),
        calls=[Call(number(c), normal(*s), normal(*s)) for c in (-2, 0) for s in [(3, 4), (0, 2), LARGE]],
        rejects=[Call(normal(2), normal(3), normal(3))],
    ),
    Case(
        "while_loop",
        repeated_tanh,
        build=repeat_tanh,
        calls=[
            Call(number(n), no_gradient(normal(*s)), no_gradient(normal(1))) for n in (3, 0) for s in [(3, 4), (0,)]
        ],
        rejects=[Call(number(1), normal(1), normal(3))],
    ),
    Case(
        "scan",
        scanned_tanh,
        build=lambda h, xs: ht.scan(lambda h, x: (ht.tanh_op(h * x + 1), None), h, xs)[0],
        calls=[Call(normal(*s), normal(n, *s)) for n in (3, 0) for s in [(3, 4), (0,)]],
        rejects=[Call(normal(1), normal(2, 3))],
    ),
    Case(
        "assign_op(var, value)",
        lambda var, value: np.broadcast_to(value, var.shape),
        calls=[Call(no_gradient(variable(normal(3, 4))), no_gradient(normal(*s))) for s in [(3, 4), (4,), (1,)]],
        rejects=[Call(variable(normal(3)), normal(2, 3))],
    ),
    Case(
        "assign_rows_op(var, ids, rows)",
        lambda var, ids, rows: np.broadcast_to(rows, ids.shape + var.shape[1:]),
        calls=[
            Call(no_gradient(variable(normal(5, 4))), ids(-1, 5, *places), no_gradient(normal(*rows)))
            for places, rows in [((3,), (3, 4)), ((2, 6), (4,)), ((1,), (1, 4)), ((0,), (0, 4))]
        ],
        rejects=[Call(variable(normal(5, 4)), ids(low, 6, 2), normal(rows, 4)) for low, rows in [(5, 2), (0, 3)]],
        error=(IndexError, ValueError),
    ),
    Case(
        "fill_op(var, value)",
        lambda var, value: np.full(var.shape, value),
        calls=[Call(no_gradient(variable(normal(*s))), 2.5) for s in [(3, 4), (0, 2)]],
    ),
    Case(
        "custom_op",
        np.multiply,
        twice_differentiable=False,
        build=custom_product,
        calls=[Call(normal(*s), normal(*s)) for s in [(3, 4), (0, 2), LARGE]],
        rejects=[Call(normal(3), normal(2, 3))],
    ),
    Case("system_init_op", lambda: np.zeros(1), calls=[Call()]),
    Case("system_shutdown_op", lambda: np.zeros(1), calls=[Call()]),
    Case(
        "decode_and_resize_jpeg_op(image, size)",
        lambda data, size: decoded(data, None, size),
        dtype=np.uint8,
        calls=[Call(jpeg(24, 12), (8, 16)), Call(jpeg(5, 7, "L"), (5, 7)), Call(jpeg(1, 1, "CMYK"), (2, 3))],
        rejects=[Call(NOISE, (4, 4)), Call(jpeg(4, 4), (0, 4)), Call(normal(9), (4, 4))],
    ),
    Case(
        "decode_and_crop_and_resize_jpeg_op(image, crop_size, size)",
        decoded,
        dtype=np.uint8,
        calls=[Call(jpeg(24, 12), (3, 2, 20, 10), (8, 4)), Call(jpeg(6, 6), (5, 5, 1, 1), (2, 2))],
        rejects=[Call(jpeg(6, 6), crop, (2, 2)) for crop in [(3, 0, 4, 4), (0, -1, 2, 2), (0, 0, 0, 2), (1, 2, 3)]],
    ),
]
