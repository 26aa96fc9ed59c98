"""Programs that run alike on `paddle.static` and `hetu.static`.

With Paddle installed, running this file rewrites paddle_values.json, to which test_static_paddle.py holds Hetu.
"""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np

VALUES = Path(__file__).with_name("paddle_values.json")
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def numbers(*shape, shift=0):
    """The same in every version of NumPy."""
    return np.sin(np.arange(np.prod(shape)) * 1.7 + shift).reshape(shape).astype(np.float32)


def start(k):
    """Runs the startup program, and gives the trainable parameters known values."""
    executor = k.static.Executor(k.place)
    executor.run(k.static.default_startup_program())
    for shift, parameter in enumerate(k.static.default_main_program().all_parameters()):
        if parameter.trainable:
            entry = k.static.global_scope().find_var(parameter.name).get_tensor()
            entry.set(numbers(*parameter.shape, shift=shift) / 2, k.place)
    return executor


def parameters(k):
    found = k.static.default_main_program().all_parameters()
    return {item.name: np.array(k.static.global_scope().find_var(item.name).get_tensor()) for item in found}


@program
def dense_layers(k):
    x, other = k.static.data("x", [None, 2, 3]), k.static.data("other", [-1, 4])
    outputs = [
        k.static.nn.fc(x, 2, activation="tanh"),
        k.static.nn.fc(x, 2, num_flatten_dims=2, bias_attr=False),
        k.static.nn.fc([x, other], 3, activation="softmax"),
        k.static.nn.layer_norm(x),
        k.static.nn.layer_norm(x, shift=False, begin_norm_axis=2, epsilon=1e-3),
    ]
    values = start(k).run(feed={"x": numbers(2, 2, 3), "other": numbers(2, 4)}, fetch_list=outputs)
    return {"shapes": [list(item.shape) for item in outputs], "values": values, "parameters": parameters(k)}


@program
def convolutions(k):
    x = k.static.data("x", [None, 2, 5, 4])
    outputs = [
        k.static.nn.conv2d(x, 2, 3, stride=2, padding="SAME", act="relu"),
        k.static.nn.conv2d(x, 2, [2, 3], padding=[1, 0, 0, 2], dilation=[2, 1], groups=2, bias_attr=False),
        k.static.nn.conv2d(x, 1, 2, padding=[0, 1], data_format="NHWC"),
    ]
    values = start(k).run(feed={"x": numbers(1, 2, 5, 4)}, fetch_list=outputs)
    return {"shapes": [list(item.shape) for item in outputs], "values": values}


@program
def batch_norm_and_its_clone(k):
    x = k.static.data("x", [None, 2, 2, 2])
    y = k.static.nn.batch_norm(x, momentum=0.8)
    frozen = k.static.nn.batch_norm(x, use_global_stats=True)
    loss = k.mean(y * y * x) + k.mean(frozen * x)
    k.sgd(0.1).minimize(loss)
    test, executor = k.static.default_main_program().clone(for_test=True), start(k)
    losses = [executor.run(feed={"x": numbers(3, 2, 2, 2, shift=i)}, fetch_list=[loss])[0] for i in range(3)]
    inferred = executor.run(test, feed={"x": numbers(1, 2, 2, 2)}, fetch_list=[y])
    return {"losses": losses, "inferred": inferred, "parameters": parameters(k)}


@program
def embedding_with_padding(k):
    ids = k.static.data("ids", [None, 2], "int64")
    rows = k.static.nn.embedding(ids, (5, 2), padding_idx=-1)
    k.adam(0.1).minimize(k.mean(rows * rows + rows))
    executor = start(k)
    values = [
        executor.run(feed={"ids": np.array(batch)}, fetch_list=[rows])[0] for batch in ([[0, 4], [0, 2]], [[1, 1]])
    ]
    return {"values": values, "parameters": parameters(k)}


@program
def updates_run_whatever_is_fetched(k):
    x = k.static.data("x", [None, 2])
    y = k.static.nn.fc(
        x, 1, weight_attr=k.ParamAttr("w", learning_rate=0.5), bias_attr=k.ParamAttr("b", trainable=False)
    )
    loss = k.mean(y * y)
    k.sgd(0.3).minimize(loss)
    weight = k.static.default_main_program().global_block().var("w")
    afterwards, executor, feed = weight * 2, start(k), {"x": numbers(4, 2)}
    return {
        "nothing": executor.run(feed=feed),
        "fetched": executor.run(feed=feed, fetch_list=[loss, "w", afterwards, "w@GRAD"]),
        "pruned": [executor.run(feed=feed, fetch_list=[loss], use_prune=True) for _ in range(2)],
        "parameters": parameters(k),
    }


@program
def gradients_and_stops(k):
    x, unused = k.static.data("x", [3]), k.static.data("unused", [3])
    x.stop_gradient = unused.stop_gradient = False
    a, b = x * x, x * 3
    y, z = a * b + x, a * 2
    weights = k.static.data("weights", [3])
    both = k.static.gradients([y, z], [x, unused], [weights, None])
    results = [both[0], *k.static.gradients(y, x, no_grad_set={a.name})]
    b.stop_gradient = True
    results += k.static.gradients(y, x)
    feed = {"x": numbers(3, shift=1), "unused": numbers(3), "weights": numbers(3, shift=2)}
    return {"unreached": both[1] is None, "values": start(k).run(feed=feed, fetch_list=results)}


@program
def backward_pairs(k):
    x = k.static.data("x", [None, 2])
    loss = k.mean(k.static.nn.fc(k.static.nn.fc(x, 2, activation="sigmoid"), 1))
    pairs = k.static.append_backward(loss, no_grad_set={"fc_0.b_0"})
    values = start(k).run(feed={"x": numbers(3, 2)}, fetch_list=[gradient for _, gradient in pairs])
    return {f"{param.name} {gradient.name}": value for (param, gradient), value in zip(pairs, values, strict=True)}


def averaged(k, thresholded):
    x = k.static.data("x", [None, 2])
    k.sgd(0.5).minimize(k.mean(k.static.nn.fc(x, 1, activation="tanh")))
    steps = k.static.data("steps", [1]) if thresholded else None
    average = k.static.ExponentialMovingAverage(0.3, steps)
    average.update()
    executor, seen = start(k), []
    for step in range(4):
        executor.run(feed={"x": numbers(2, 2, shift=step), **({"steps": np.float32([step])} if thresholded else {})})
        with average.apply(executor):
            seen.append(parameters(k))
    return {"applied": seen, "restored": parameters(k)}


@program
def moving_average(k):
    return averaged(k, False)


@program
def moving_average_with_threshold(k):
    return averaged(k, True)


@program
def weight_norm(k):
    x = k.static.data("x", [None, 3])
    outputs = [
        k.static.nn.fc(
            x, 2, weight_attr=k.static.WeightNormParamAttr(dim, name, k.assign(numbers(3, 2))), bias_attr=False
        )
        for dim, name in ((None, "whole"), (0, "rows"), (1, "columns"))
    ]
    k.sgd(0.5).minimize(k.mean(outputs[0] * outputs[0]))  # Paddle cannot differentiate the others
    executor = k.static.Executor(k.place)
    executor.run(k.static.default_startup_program())
    initial = parameters(k)
    values = executor.run(feed={"x": numbers(2, 3, shift=1)}, fetch_list=outputs)
    return {"initial": initial, "values": values, "trained": parameters(k)}


@program
def accuracy(k):
    scores, labels = k.static.data("scores", [None, 4]), k.static.data("labels", [None, 1], "int64")
    feed = {"scores": numbers(8, 4), "labels": np.array([[1], [0], [3], [2], [1], [0], [0], [3]])}
    return start(k).run(feed=feed, fetch_list=[k.static.accuracy(scores, labels, k=top) for top in (1, 2)])


@program
def auc(k):
    scores, labels = k.static.data("scores", [None, 2]), k.static.data("labels", [None, 1], "int64")
    fine, coarse, whole = (
        k.static.auc(scores, labels),
        k.static.auc(scores, labels, num_thresholds=4, slide_steps=2),
        k.static.auc(scores, labels, num_thresholds=10, slide_steps=0),
    )
    executor, seen = start(k), []
    for step in range(6):
        feed = {
            "scores": np.clip(numbers(9, 2, shift=step) * 0.6 + 0.5, 0, 1),
            "labels": (numbers(9, 1, shift=2 * step) > (-2 if step == 0 else 0)).astype(np.int64),
        }
        values = executor.run(feed=feed, fetch_list=[*fine[:2], *coarse[:2], *whole[:2], *coarse[2][2:]])
        seen.append([np.ravel(value) for value in values])
    return seen


@program
def ctr_metrics(k):
    p, y, w = (k.static.data(name, [None, 1]) for name in "pyw")
    sums = [*k.static.ctr_metric_bundle(p, y), *k.static.ctr_metric_bundle(p, y, w)]
    executor = start(k)
    feeds = [
        {
            "p": numbers(4, 1, shift=i) ** 2,
            "y": np.float32([[1], [0], [0], [i % 2]]),
            "w": np.full((4, 1), i, np.float32),
        }
        for i in range(3)
    ]
    return [np.concatenate(executor.run(feed=feed, fetch_list=sums), axis=None) for feed in feeds]


@program
def control_flow(k):
    x, index = k.static.data("x", [1]), k.static.data("index", [1], "int32")
    nn = k.static.nn
    outputs = [
        *nn.cond(k.less(x, x * x), lambda: (x + 1, x * 2), lambda: (x - 1, x * 3)),
        nn.case(
            [(k.less(x * x, x), lambda: x + 10), (k.less(x * 0, x), lambda: x + 20), (k.less(x, x), lambda: x + 30)]
        ),
        nn.switch_case(index, {4: lambda: x * 4, 1: lambda: x * 1, 2: lambda: x * 2}),
        nn.switch_case(index, [lambda: x + 1, lambda: x + 2], default=lambda: x - 5),
        *nn.while_loop(lambda v, _: k.less(v, x * x * 9), lambda v, n: [v + 2, n * 2], [x * 1, x * 0 + 1]),
    ]
    executor = start(k)
    feeds = [{"x": np.float32([value]), "index": np.int32([i])} for value, i in ((0.5, 1), (2, 2), (-1, 3))]
    return [executor.run(feed=feed, fetch_list=outputs) for feed in feeds]


@program
def python_function(k):
    x = k.static.data("x", [None, 2])
    x.stop_gradient = False
    block, seen = k.static.default_main_program().current_block(), []
    outputs = [block.create_var(name=name, shape=[-1, 2], dtype="float32") for name in ("tanh", "unused")]

    def backward(y, _, dy, unused):
        seen.append(np.array(unused))
        return np.array(dy) * (1 - np.array(y) ** 2)

    y, _ = k.static.py_func(lambda v: (np.tanh(np.array(v)), np.array(v) * 2), x, outputs, backward, x)
    values = start(k).run(feed={"x": numbers(3, 2)}, fetch_list=[y, *k.static.gradients(k.mean(y * y), x)])
    return {"values": values, "gradient of the unused": seen}


@program
def setitem(k):
    x, value = k.static.data("x", [3, 4]), k.static.data("value", [2])
    x.stop_gradient = value.stop_gradient = False
    outputs = [
        k.static.setitem(x, (slice(None), slice(1, None, 2)), value),
        k.static.setitem(x, (..., -1), 7.0),
    ]
    outputs += k.static.gradients(k.mean(outputs[0] * outputs[0]), [x, value])
    return start(k).run(feed={"x": numbers(3, 4), "value": numbers(2, shift=1)}, fetch_list=outputs)


@program
def loss_scaling(k):
    x = k.static.data("x", [None, 2])
    loss = k.mean(k.static.nn.fc(x, 1))
    optimizer = k.static.amp.decorate(
        k.sgd(0.0),
        init_loss_scaling=8.0,
        incr_every_n_steps=2,
        decr_every_n_nan_or_inf=2,
        use_dynamic_loss_scaling=True,
        incr_ratio=2.0,
        decr_ratio=0.25,
    )
    optimizer.minimize(loss)
    executor = start(k)
    feeds = [{"x": np.full((1, 2), value, np.float32)} for value in (1, 1, 1, np.inf, 1, *[np.inf] * 4, 1, 1)]
    return [executor.run(feed=feed, fetch_list=[optimizer.get_loss_scaling()])[0] for feed in feeds]


@program
def labels_and_defaults(k):
    x = k.static.data("x", [None, 2])
    for outer in ("a", "a"):
        with k.static.name_scope(outer), k.static.name_scope("b"):
            x = x * x
    strategy = k.static.BuildStrategy()
    switches = "fuse_bn_add_act_ops", "enable_inplace", "memory_optimize", "fuse_gemm_epilogue", "debug_graphviz_path"
    return {
        "scopes": [op.attr("op_namescope") for op in k.static.default_main_program().global_block().ops],
        "switches": {name: getattr(strategy, name) for name in switches},
        "spec": list(k.static.InputSpec([None, 3], "int64", "ids").batch(4).unbatch().unbatch().shape),
    }


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray):
        return {"shape": list(value.shape), "data": [float(f"{item:.8g}") for item in value.ravel()]}
    return value


def results_of(name, k):
    with (
        k.static.program_guard(k.static.Program(), k.static.Program()),
        k.static.scope_guard(k.static.Scope()),
        k.names(),
    ):
        return plain(PROGRAMS[name](k))


def record():
    os.environ.update(FLAGS_enable_pir_api="0")
    import paddle

    paddle.enable_static()
    k = SimpleNamespace(
        static=paddle.static,
        place=paddle.CPUPlace(),
        names=paddle.utils.unique_name.guard,
        ParamAttr=paddle.ParamAttr,
        assign=paddle.nn.initializer.Assign,
        mean=paddle.mean,
        less=paddle.less_than,
        sgd=paddle.optimizer.SGD,
        adam=lambda rate: paddle.optimizer.Adam(rate, epsilon=1e-7),
    )

    # Paddle 3.3 can no longer add these to its older form of graph, which its own branches need.
    def in_older_graph(kind):
        def build(x, y=None):
            helper = paddle.base.layer_helper.LayerHelper(kind)
            out = helper.create_variable_for_type_inference("bool")
            helper.append_op(type=kind, inputs={"X": x} if y is None else {"X": x, "Y": y}, outputs={"Out": out})
            return out

        return build

    paddle.logical_not, paddle.logical_and = in_older_graph("logical_not"), in_older_graph("logical_and")

    # Its moving average returns an array from a branch, which its own cond refuses.
    def cond(pred, *branches, cond=paddle.static.nn.cond):
        def as_tensor(value):
            return paddle.assign(value) if isinstance(value, np.ndarray) else value

        return cond(pred, *(branch and (lambda branch=branch: as_tensor(branch())) for branch in branches))

    paddle.static.nn.cond = cond
    lines = [f"{json.dumps(name)}: {json.dumps(results_of(name, k))}" for name in PROGRAMS]
    VALUES.write_text(f'{{\n"paddle": "{paddle.__version__}",\n' + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
