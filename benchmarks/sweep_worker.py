"""Builds a row of the sweep in one framework."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from harness import Worker, load_libraries
from sweep_models import HetuNet, Net, TorchNet, dlrm, torch_weight
from sweep_rows import ROWS, Function, Input, Row, Size, Tensor, ht, normal, torch

Prepared = tuple[Callable[[], Any], list[np.ndarray]]


def arrays_of(row: Row, size: Size) -> tuple[list[Any], list[Any]]:
    rng = np.random.default_rng(zlib.crc32(row.name.encode()))
    inputs = row.inputs(*size)
    arrays = [each.draw(rng, each.shape) if isinstance(each, Input) else None for each in inputs]
    if row.dtype == "float64":
        arrays = [a.astype(np.float64) if a is not None and a.dtype == np.float32 else a for a in arrays]
    return inputs, arrays


def upstream(row: Row, shape: Size) -> np.ndarray:
    return normal(np.random.default_rng(1), tuple(shape)).astype(np.float64 if row.dtype == "float64" else np.float32)


def is_image(inputs: list[Any], rank: int) -> bool:
    return rank == 4 and any(isinstance(each, Input) and each.image for each in inputs)


def prepare_hetu(row: Row, size: Size, mode: str) -> Prepared:
    """The function to time, and the values to compare."""
    (inputs, arrays), leaves, arguments = arrays_of(row, size), [], []
    feeds: dict[Tensor, np.ndarray] = {}
    for number, (each, array) in enumerate(zip(inputs, arrays, strict=True)):
        if array is None:
            arguments.append(each)
            continue
        stays = each.role == "state" or (each.role == "weight" and mode != "fb")
        dtype = "float64" if array.dtype == np.float64 else None
        node = ht.Variable(f"x{number}", array if stays else None, trainable=each.role == "weight", dtype=dtype)
        feeds |= {} if stays else {node: array}
        leaves += [node] if each.role in ("data", "weight") else []
        arguments.append(ht.transpose_op(node, (0, 3, 1, 2)) if each.image else node)
    if mode == "train":
        loss = row.hetu(HetuNet(), *arguments)
        optimizer = ht.optim.SGDOptimizer(0.01) if row.hetu is dlrm else ht.optim.AdamWOptimizer(1e-5, epsilon=1e-8)
        fetches = [loss, optimizer.minimize(loss)]
    else:
        fetches = [row.hetu(*arguments)]
    if mode in ("f", "fb"):
        shape = ht.Executor(fetches).run(feed_dict=feeds)[0].shape
        if is_image(inputs, len(shape)):
            fetches, shape = [ht.transpose_op(fetches[0], (0, 2, 3, 1))], (shape[0], *shape[2:], shape[1])
        if mode == "fb":
            seed = ht.Variable("seed", dtype="float64" if row.dtype == "float64" else None)
            feeds[seed] = upstream(row, shape)
            fetches += ht.gradients(fetches[0], leaves, seed)
    executor = ht.Executor(fetches, seed=0, amp="bf16" if row.dtype == "bf16" else None)
    training = True if row.random or row.name == "norm/batch" else None

    def call() -> Any:
        return executor.run(feed_dict=feeds, training=training)

    if mode == "train":
        return call, [np.array([float(call()[0]) for _ in range(2)])]
    if mode == "step":
        call()
        return call, [executor.state_dict()["x0"] - arrays[0]]
    return call, [np.asarray(value) for value in call()]


def prepare_torch(row: Row, size: Size, mode: str) -> Prepared:
    (inputs, arrays), leaves, arguments = arrays_of(row, size), [], []
    for each, array in zip(inputs, arrays, strict=True):
        if array is None:
            arguments.append(each)
            continue
        tensor = torch_weight(array) if each.role == "weight" and is_image(inputs, 4) else torch.tensor(array)
        tensor = tensor.permute(0, 3, 1, 2) if each.image else tensor
        if row.dtype == "bf16" and mode == "f" and each.role == "weight":
            tensor = tensor.bfloat16()  # as autocast caches it, and as Hetu may convert it once
        if each.role in ("data", "weight") and mode in ("fb", "step"):
            leaves.append((tensor.requires_grad_(), each.image))
        arguments.append(tensor)

    def forward(*more: Net) -> Tensor:
        if row.dtype != "bf16":
            return row.torch(*more, *arguments)
        with torch.autocast("cpu", torch.bfloat16):
            return row.torch(*more, *arguments).float()

    torch.set_grad_enabled(mode != "f")
    if mode == "train":
        return prepare_torch_model(row, forward)
    if mode == "step":
        update = forward()
        update()
        return update, [arguments[0].detach().numpy() - arrays[0]]

    def as_numpy(tensor: Tensor, image: bool) -> np.ndarray:
        return np.asarray((tensor.permute(0, 2, 3, 1) if image else tensor).detach())

    y = forward()
    image = is_image(inputs, y.ndim)
    if mode == "f":
        return forward, [as_numpy(y, image)]
    seed, targets = torch.from_numpy(upstream(row, as_numpy(y, image).shape)), [leaf for leaf, _ in leaves]
    seed = seed.permute(0, 3, 1, 2) if image else seed

    def call() -> Any:
        return torch.autograd.grad(forward(), targets, seed)

    return call, [as_numpy(y, image), *(as_numpy(g, image) for g, (_, image) in zip(call(), leaves, strict=True))]


def prepare_torch_model(row: Row, forward: Function) -> Prepared:
    net = TorchNet()
    with torch.no_grad():
        forward(net)
    optimizer = (
        torch.optim.SGD(net.weights, 0.01) if row.torch is dlrm else torch.optim.AdamW(net.weights, 1e-5, fused=True)
    )

    def call() -> Any:
        net.used = 0
        optimizer.zero_grad()
        loss = forward(net)
        loss.backward()
        optimizer.step()
        return loss.item()

    return call, [np.array([call(), call()])]


class RowWorker(Worker):
    def __init__(self, framework: str) -> None:
        self.build = prepare_hetu if framework == "hetu" else prepare_torch
        load_libraries(framework)

    def prepare(self, name: str, size: Size, mode: str) -> list[np.ndarray]:
        """Returns a sample of the values to compare."""
        self.call = lambda: None  # which frees the last row
        self.call, values = self.build(ROWS[name], size, mode)
        if ROWS[name].random:
            return [np.array([values[0].mean(), values[0].std()])]
        return [value.ravel()[:: value.size // 5000 | 1].astype(np.float64) for value in values]

    def profile(self) -> str:
        with ht.profile() as profile:
            self.call()
        return str(profile.table(12))
