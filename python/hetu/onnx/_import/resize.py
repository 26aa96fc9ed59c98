"""Resizing and sampling of images. A resize takes one axis after the other; those that stay cost nothing."""

import itertools
from collections.abc import Callable

from ... import ops
from ..._frontend.dtypes import FLOAT32, FLOAT64, INT64
from ..._frontend.errors import require
from ..._frontend.values import Value, arange, choose, constant, vector, where
from .rules import Node, rule

_TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
_CROP = "tf_crop_and_resize"
# Of the positions, and how far from a tie each may be and still count as one.
_ROUNDINGS: dict[str, Callable[[Value, Value], Value]] = {
    "round_prefer_floor": lambda x, slack: (x - slack - 0.5).ceil(),
    "round_prefer_ceil": lambda x, slack: (x + slack + 0.5).floor(),
    "floor": lambda x, slack: x.floor(),
    "ceil": lambda x, slack: x.ceil(),
}
# With these, whole factors repeat each pixel.
_REPEATING = [("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("half_pixel", "round_prefer_ceil")]


def _cubic(distance: Value, slope: float) -> Value:
    near = (distance * (slope + 2) - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return where(distance <= 1, near, where(distance < 2, far, 0))


class _Resizer:
    def __init__(self, node: Node) -> None:
        self.is_old = node.version < 11
        self.mode = node.choice("mode", ["nearest", "linear", "cubic"])
        transforms = ["asymmetric"] if self.is_old else [*_TRANSFORMS, _CROP]
        self.transform = node.choice("coordinate_transformation_mode", transforms)
        self.rounding = "floor" if self.is_old else node.choice("nearest_mode", list(_ROUNDINGS))
        self.scale_error = 2.0**-48  # relative
        self.slope, self.outside = node["cubic_coeff_a"], node["extrapolation_value"]
        self.antialias, self.excludes_outside = node["antialias"], node["exclude_outside"]

    def positions(self, old: Value, new: Value, count: Value, crop: list[Value]) -> Value:
        """Where each of `count` lines lies among the `old`. The `new` length may have a fraction."""
        # A floor or a ceiling can hang on the last bit, so there the arithmetic is that of PyTorch and ONNX Runtime.
        dtype = FLOAT32 if self.mode == "nearest" and self.rounding in ("floor", "ceil") else FLOAT64
        scale, old, new, count, *crop = (number.cast(dtype) for number in (new / old, old, new, count, *crop))
        lines = arange(0, count.cast(INT64)).cast(dtype)
        if self.transform == "asymmetric":
            return lines / scale
        spread = lines * (old - 1) / (count - 1).maximum(1)
        if self.transform == _CROP:
            first, last = crop
            return where(count.equal(1), (old - 1) / 2, spread) * (last - first) + first * (old - 1)
        if self.transform == "align_corners":
            return spread
        centres = (lines + 0.5) / scale - 0.5
        if self.transform == "half_pixel_symmetric":
            return centres + old / 2 * (1 - count / new)
        return where(count > 1, centres, 0) if self.transform == "pytorch_half_pixel" else centres

    def weights(self, distance: Value) -> Value:
        return (1 - distance).maximum(0) if self.mode == "linear" else _cubic(distance, self.slope)

    def blend(self, x: Value, axis: int, positions: Value, old: Value, new: Value) -> Value:
        squeeze = (new / old).minimum(1) if self.antialias else old.like(1)
        radius = ((1 if self.mode == "linear" else 2) / squeeze).ceil().cast(INT64)
        taps = positions.floor() + arange(1 - radius, radius + 1).cast(FLOAT64).unsqueeze([1])
        weights = self.weights(abs(taps - positions) * squeeze)
        if self.excludes_outside:
            weights = where((taps >= 0) & (taps < old), weights, 0)
        weights = (weights / weights.reduce("sum", [0])).cast(x.dtype)
        lines = x.gather(taps.maximum(0).minimum(old - 1).cast(INT64), axis)
        return (lines * weights.reshape([weights.shape(), *[1] * (-1 - axis)])).reduce("sum", [axis - 1])

    def enlarge(self, x: Value, scales: Value) -> Value | None:
        """Images times whole factors, where `resize_op`, which is one pass, means the same."""
        if scales.array is None or x.dtype != FLOAT32 or x.rank != 4 or self.excludes_outside:
            return None
        factors = scales.array.ravel().tolist()
        if factors[:-2] != [1, 1] or not all(factor >= 1 and float(factor).is_integer() for factor in factors):
            return None
        if self.mode == "nearest" and (self.transform, self.rounding) in _REPEATING:
            return x.map(ops.resize_op, None, factors[2:], "nearest")
        if self.mode == "linear" and self.transform in ("half_pixel", "pytorch_half_pixel", "align_corners"):
            return x.map(ops.resize_op, None, factors[2:], "bilinear", self.transform == "align_corners")
        return None

    def resize(self, x: Value, axis: int, new: Value, count: Value, crop: list[Value]) -> Value:
        """`axis` counts from the end."""
        old = x.dim(axis).cast(FLOAT64)
        positions = self.positions(old, new, count, crop).cast(FLOAT64)
        if self.mode == "nearest":
            nearest = _ROUNDINGS[self.rounding](positions, (abs(positions) + 1) * self.scale_error)
            nearest = where(new < old, positions.ceil(), nearest) if self.is_old else nearest
            y = x.gather(nearest.maximum(0).minimum(old - 1).cast(INT64), axis)
        else:
            y = self.blend(x, axis, positions, old, new)
        if self.transform == _CROP:
            return where(((positions >= 0) & (positions <= old - 1)).along(axis, y), y, self.outside)
        return choose(new.equal(old), x, y)


@rule("Resize", "Upsample")
def _resize(node: Node, x: Value, *given: Value | None) -> Value:
    resizer = _Resizer(node)
    require(x.floating or resizer.mode == "nearest", "interpolation between integers")
    roi, scales, sizes = (None, *given, None, None)[:3] if resizer.is_old else (*given, None, None, None)[:3]
    axes = [axis - x.rank * (axis >= 0) for axis in node.get("axes", range(x.rank))]
    old = x.shape().gather(vector(axes))
    policy = node.choice("keep_aspect_ratio_policy", ["stretch", "not_larger", "not_smaller"])
    if sizes:
        new = counts = sizes.reshape([len(axes)]).cast(FLOAT64)
        if policy != "stretch":
            fold = "min" if policy == "not_larger" else "max"
            new = (new / old.cast(FLOAT64)).reduce(fold, []) * old.cast(FLOAT64)
            counts = (new + 0.5).floor()
    else:
        resizer.scale_error = 2.0**-24  # 0.3 is no float32
        scales = scales or constant(node["scales"], FLOAT32)
        if axes == [-4, -3, -2, -1] and (enlarged := resizer.enlarge(x, scales)):
            return enlarged
        scales = scales.reshape([len(axes)])
        new, counts = scales.cast(FLOAT64) * old.cast(FLOAT64), (scales * old.cast(FLOAT32)).floor().cast(FLOAT64)
    y = x.widened()
    for i, axis in enumerate(axes):
        crop = [roi.gather(j).cast(FLOAT64) for j in (i, i + len(axes))] if roi and resizer.transform == _CROP else []
        y = resizer.resize(y, axis, new.gather(i), counts.gather(i), crop)
    return y.cast(x.dtype)


def _grid_taps(node: Node, coordinates: Value, size: Value) -> list[tuple[Value, Value]]:
    """Along one axis: the pixels that each point mixes, with their weights."""
    mode = node.choice("mode", ["linear", "nearest", "cubic", "bilinear", "bicubic"]).removeprefix("bi")
    padding, margin = (
        node.choice("padding_mode", ["zeros", "border", "reflection"]),
        0 if node["align_corners"] else 0.5,
    )
    last = size.cast(coordinates.dtype) - 1
    span = last + 2 * margin

    def inside(places: Value) -> Value:
        if padding == "reflection":
            places = span - abs((places + margin) % (span * 2).maximum(1) - span) - margin
        return places.maximum(0).minimum(last)

    places = (coordinates + 1) / 2 * span - margin
    places = places if padding == "zeros" or mode == "cubic" else inside(places)
    if mode == "nearest":
        taps = [(places.map(ops.round_op), places.like(1))]
    elif mode == "linear":
        taps = [(places.floor(), 1 - (share := places - places.floor())), (places.floor() + 1, share)]
    else:
        taps = [(pixel := places.floor() + step, _cubic(abs(places - pixel), -0.75)) for step in range(-1, 3)]
    if padding == "zeros":
        taps = [(pixel, where((pixel >= 0) & (pixel <= last), weight, 0)) for pixel, weight in taps]
    return [(inside(pixel).cast(INT64).maximum(0), weight) for pixel, weight in taps]


@rule("GridSample")
def _grid_sample(node: Node, x: Value, grid: Value) -> Value:
    require(x.floating and x.rank <= 5, "integers, or more than 3 spatial axes")
    pixels = x.widened().reshape([x.shape(0, 2), x.shape(2).product()])
    points = grid.cast(pixels.dtype).reshape([x.dim(0), 1, grid.shape(1, -1).product(), x.rank - 2])
    # A point's coordinates start with the last axis.
    taps = [_grid_taps(node, points.gather(x.rank - 1 - axis, 3), x.dim(axis)) for axis in range(2, x.rank)]
    y = pixels.like(0)
    for corner in itertools.product(*taps):
        place, weight = corner[0]
        for axis, (pixel, factor) in enumerate(corner[1:], 3):
            place, weight = place * x.dim(axis) + pixel, weight * factor
        y = y + pixels.gather_elements(place.expand([x.shape(0, 2), 1]), 2) * weight
    return y.reshape([x.shape(0, 2), grid.shape(1, -1)]).cast(x.dtype)
