"""Running graphs."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _core
from .._arguments import PathLike, checked_path, choice, instance, text, whole
from .._attributes import Guarded
from .._caller import user_line
from ..arrays._array import NDArray
from ..arrays._sparse import Fed, IndexedSlices, fed_of
from ..arrays._strings import as_string_feed
from ..arrays._tensors import Array, as_result
from ..errors import HetuValueError
from ..graph._loaders import GNNDataLoaderOp
from ..graph._node import Op, find_topo_sort, handle_of, handles_of, nodes_of
from ..optimizer import OptimizerOp
from ._config import HetuConfig, reachable, variables_among
from ._iterables import Feeds, IterableFeeds
from ._metadata import Metadata, decode_metadata, encode_metadata
from ._model import Model
from ._quantization import Exceptions, quantization_of
from ._weights import IncompatibleKeys, annotated, load_weights, may_save_in_background


def graph_loaders(nodes: Iterable[Op]) -> list[GNNDataLoaderOp]:
    return [node for node in nodes if isinstance(node, GNNDataLoaderOp)]


def feeds_of(feed_dict: Any, loaders: Iterable[GNNDataLoaderOp]) -> Feeds:
    if type(feed_dict) is not dict:
        feed_dict = {} if feed_dict is None else instance(feed_dict, Mapping, "feed_dict")  # type: ignore[type-abstract]
    if loaders:
        feed_dict = {**{loader: loader.current() for loader in loaders}, **feed_dict}
    feeds: Feeds = []
    for node, value in feed_dict.items():
        handle = handle_of(node, "each key of feed_dict")
        if node._holds_strings:
            value = as_string_feed(value)
        fed: Fed | None = _core.Tensor.borrow(value) if type(value) is np.ndarray else None
        if fed is None:
            fed = fed_of(value, f'the feed for "{handle.name}" ({handle.site})')
        feeds.append((handle, fed))
    return feeds


def _micro_batch_feeds(feed_dict: object, batch_num: int | None) -> Sequence[object]:
    count = None if batch_num is None else whole(batch_num, "batch_num")
    if not isinstance(feed_dict, list | tuple):
        return [feed_dict] * (1 if count is None else count)
    if count not in (None, len(feed_dict)):
        raise HetuValueError(f"batch_num is {count}, but feed_dict has {len(feed_dict)} dicts")
    return feed_dict


def _value_of(fetched: _core.Tensor | _core.IndexedSlices | None, as_numpy: bool) -> Any:
    if isinstance(fetched, _core.Tensor):
        return as_result(fetched.numpy()) if as_numpy else NDArray(fetched)
    if fetched is None:
        return None
    slices = IndexedSlices(NDArray(fetched.indices), NDArray(fetched.values), fetched.dense_shape)
    return slices.to_dense() if as_numpy else slices


class Executor(Guarded):
    """Runs named groups of nodes, which share their variables.

    `eval_node_dict` maps names to lists of nodes; a plain list is the group "default". `kargs` go to `HetuConfig`.
    A run is a transaction: it reads the state as it was before, and if it raises it has changed nothing.
    """

    def __init__(
        self, eval_node_dict: Mapping[str, Sequence[Op]] | Sequence[Op], config: HetuConfig | None = None, **kargs: Any
    ) -> None:
        groups = eval_node_dict if isinstance(eval_node_dict, Mapping) else {"default": eval_node_dict}
        self.eval_node_dict = {
            text(name, "a group's name"): nodes_of(nodes, "a group") for name, nodes in groups.items()
        }
        roots = [node for nodes in self.eval_node_dict.values() for node in nodes]
        if config is not None and kargs:
            raise HetuValueError(f"{', '.join(kargs)} cannot be given beside a config, which holds the options")
        self.config = HetuConfig(roots, **kargs) if config is None else instance(config, HetuConfig, "config")
        self.comm_mode, self.ps_comm = self.config.comm_mode, self.config.ps_comm
        self.rank, self.local_rank = self.config.rank, self.config.local_rank

        self.topo_order = self.config._order if config is None else reachable(roots)
        variables = variables_among(self.topo_order)
        self.param_nodes = [variable for variable in variables if variable.trainable]
        handles = {name: handles_of(nodes) for name, nodes in self.eval_node_dict.items()}
        notices: list[str] = []
        self._executor = _core.Executor(
            self.config._state,
            handles,
            optimize=self.config.optimize,
            tf32=self.config.tf32,
            precision=self.config.precision,
            disabled_passes=self.config.disabled_passes,
            memory_limit=self.config.memory_limit,
            notify=notices.append,
        )
        for notice in notices:
            warnings.warn_explicit(notice, UserWarning, *user_line())
        self.config._add(variables)
        self._graph_loaders: dict[str, Sequence[GNNDataLoaderOp]] = {}
        if graph_loaders(self.topo_order):
            self._graph_loaders = {name: graph_loaders(reachable(nodes)) for name, nodes in self.eval_node_dict.items()}
        self._iterables = IterableFeeds(self._executor, self.eval_node_dict, self.topo_order, self.config)
        if self.config.replicas > 1 and self.config.comm_mode in ("AllReduce", "Hybrid"):
            self._iterables.agree_on_batch_nums()

    def run(
        self,
        name: str = "default",
        eval_node_list: Sequence[Op] | None = None,
        feed_dict: Mapping[Any, Any] | Sequence[Mapping[Any, Any]] | None = None,
        convert_to_numpy_ret_vals: bool = False,
        training: bool | None = None,
        batch_num: int | None = None,
    ) -> list[Any]:
        """Runs a group, or for this call `eval_node_list`, and returns a value for each node.

        Values are NDArrays, IndexedSlices for an embedding's gradient, or dense NumPy arrays; a training node gives
        None. No later run changes them. A feed is any array, list or DLPack tensor, or a sparse matrix.
        Dropout and batch norm are in training mode if an optimizer is among the nodes, unless `training` overrides.

        In a job, another worker's node gives None. With a `pipeline`, the groups "train" and "default" run `batch_num`
        micro-batches, or one for each dict in a list of feeds. 'gpipe' and '1f1b' then return [node][micro-batch], and
        the others NumPy arrays as [micro-batch][this worker's nodes].
        """
        if type(name) is not str or name not in self.eval_node_dict:
            name = text(name, "the group's name")
        fetches, loaders, iterated = [], self._graph_loaders.get(name, ()), self._iterables.of_group.get(name, ())
        nodes = () if eval_node_list is None else nodes_of(eval_node_list, "eval_node_list")
        if nodes:
            order = find_topo_sort(nodes)
            fetches, loaders, iterated = handles_of(nodes), graph_loaders(order), self._iterables.among(order, name)
        as_numpy, mode = bool(convert_to_numpy_ret_vals), None if training is None else bool(training)
        if self.config.pipeline is not None or batch_num is not None:
            if self._is_pipelined(name, nodes):
                if iterated:
                    raise HetuValueError("a pipeline takes no iterable_op: pass its items as a list of feed dicts")
                feeds = [feeds_of(each, loaders) for each in _micro_batch_feeds(feed_dict, batch_num)]
                return self._run_pipeline(name, feeds, nodes, mode, as_numpy)
            if batch_num is not None:
                raise HetuValueError('batch_num needs a pipeline, and a group "train" or "default" with an optimizer')
        run = partial(self._iterables.run, iterated) if iterated else self._executor.run
        fetched = run(name, feeds_of(feed_dict, loaders), fetches, mode, as_numpy)
        return [_value_of(item, as_numpy) for item in fetched]

    def evaluate(
        self, nodes: Op | Sequence[Op], feed_dict: Mapping[Any, Any] | None = None, name: str | None = None
    ) -> Any:
        """NumPy values of any nodes, for debugging: one for a node, and a list for a list.

        It runs in inference mode, consumes no batch and changes nothing. Loaders give the next batch of the group
        `name`, which is by default the first that trains, or else the first.
        """
        wanted = nodes_of(nodes, "nodes")
        if name is None:
            groups = self.eval_node_dict.items()
            training = (name for name, group in groups if any(isinstance(node, OptimizerOp) for node in group))
            name = next(training, next(iter(self.eval_node_dict), "default"))
        name, order = text(name, "the group's name"), find_topo_sort(wanted)
        feeds = self._iterables.add(name, feeds_of(feed_dict, graph_loaders(order)), self._iterables.among(order, name))
        values = [_value_of(item, True) for item in self._executor.evaluate(handles_of(wanted), feeds, name)]
        return values[0] if isinstance(nodes, Op) else values

    def _is_pipelined(self, name: str, nodes: Sequence[Op]) -> bool:
        if self.config.pipeline is None or name not in ("train", "default"):
            return False
        return any(isinstance(node, OptimizerOp) for node in nodes or self.eval_node_dict.get(name, ()))

    def _run_pipeline(
        self, name: str, feeds: list[Feeds], nodes: Sequence[Op], training: bool | None, as_numpy: bool
    ) -> list[Any]:
        by_node = self.config.pipeline in ("gpipe", "1f1b")
        as_numpy = as_numpy or not by_node
        fetched = self._executor.run_pipeline(name, feeds, handles_of(nodes), training, as_numpy)
        batches = [[_value_of(item, as_numpy) for item in batch] for batch in fetched]
        if by_node:
            return [None if values[0] is None else list(values) for values in zip(*batches, strict=True)]
        trains = [isinstance(node, OptimizerOp) for node in nodes or self.eval_node_dict[name]]
        return [
            [value for value, own in zip(batch, trains, strict=True) if own or value is not None] for batch in batches
        ]

    def explain(self, name: str = "default", feed_dict: Mapping[Any, Any] | None = None) -> _core.Explanation:
        """The plan that `run` would follow, without running it, and its counts as `ht.explain` has them."""
        name = text(name, "the group's name")
        return self._executor.explain(
            name, self._iterables.add(name, feeds_of(feed_dict, self._graph_loaders.get(name, ())))
        )

    def ran_out(self, name: str = "default") -> bool:
        """Whether the group's latest run only kept the other replicas company, since this one's stream had ended."""
        return text(name, "the group's name") in self._iterables.ran_out

    def skip_batch(self, name: str = "default") -> list[int]:
        """Consumes the next batch of the group's loaders and iterables without running, such as one that `run` refused.

        It returns the batch's rows in the shortest Dataloader. Replicas that share loaders must all call it.
        """
        return self._iterables.skip(text(name, "the group's name"))

    def get_batch_num(self, name: str = "default") -> int | None:
        """The batches in an epoch of the group's loaders; None if it has none."""
        return self._executor.batch_num(text(name, "the group's name")) or self._iterables.batch_num(name)

    @property
    def batch_num(self) -> int | None:
        """`get_batch_num` of the only group."""
        if len(self.eval_node_dict) != 1:
            raise HetuValueError(f"there are {len(self.eval_node_dict)} groups: use get_batch_num(name)")
        return self.get_batch_num(*self.eval_node_dict)

    @property
    def parallel(self) -> _core.Parallel | None:
        """The strategy in use. None without the option, and until the first training run has chosen for "auto"."""
        return self.config._state.parallel()

    def __repr__(self) -> str:
        groups = ", ".join(map(repr, self.eval_node_dict))
        size = sum(math.prod(n or 0 for n in variable.shape or ()) for variable in self.param_nodes)
        return f"<Executor on {self.config.context} with the groups {groups} and {size:,} parameters>"

    def recordLoads(self) -> None:
        """Adds the traffic with the servers since the last call to `<log_path>/loads_<rank>.txt`, if that is set."""
        if self.ps_comm is not None and self.config.log_path is not None:
            self.ps_comm.getLoads()

    def get_loss_scaling(self) -> float:
        """What the next backward pass starts from: 1 unless `amp` scales the loss."""
        return self.config._state.loss_scale()

    def state_dict(self) -> dict[str, Array]:
        """Copies of the variables and running statistics, by name. Equal names get the suffixes .0, .1, and so on."""
        state = {name: tensor.numpy() for name, tensor in self._executor.state_dict().items()}
        return annotated(state, uses=_core.uses_in(self.config._state))

    def load_state_dict(self, d: Mapping[str, Any] | PathLike, strict: bool = True) -> IncompatibleKeys:
        """Sets variables and running statistics, and returns the missing and the unexpected names.

        `d` may be the path of a safetensors file, or of a folder of shards with its index. With `strict`, the names
        must be exactly those of `state_dict`; without, at least one must be. A tied weight takes any of its names.
        """
        return load_weights(self._executor, self.config._state, variables_among(self.topo_order), d, bool(strict))

    def save_checkpoint(self, path: PathLike, metadata: Metadata | None = None, background: bool = False) -> None:
        """Saves the whole training state as one safetensors file, which replaces the old one atomically.

        `metadata` is a dict of what JSON can hold. With `background` another thread writes a copy of the state.
        """
        _core.save_checkpoint(
            self._executor, checked_path(path), encode_metadata(metadata), may_save_in_background(background)
        )

    def load_checkpoint(self, path: PathLike) -> dict[str, Any]:
        """Restores variables, statistics, optimizers, schedules, loaders and random state, and returns the metadata."""
        return decode_metadata(_core.load_checkpoint(self._executor, checked_path(path)))

    def warm_start(self, path: PathLike) -> IncompatibleKeys:
        """`load_checkpoint` for a model that has changed, as by one more feature.

        Variables that the file lacks, or has in another shape, keep their values and are returned as missing. Those
        that the model cannot take are returned as unexpected. An Adam that has gained variables starts afresh.
        """
        return IncompatibleKeys(*_core.warm_start(self._executor, checked_path(path)))

    def export(
        self, path: PathLike, inputs: Op | Sequence[Op], outputs: Op | Sequence[Op], tables: str | None = None
    ) -> None:
        """Writes one file for `ht.load_model`: what `outputs` need, cut at `inputs`, with the current weights.

        Inputs may be any nodes. With a training node among the outputs, the loaded model can go on training. With
        `tables="int8"`, matrices that only lookups and bags read take a byte for each element, and one for each row.
        """
        cut, wanted = handles_of(nodes_of(inputs, "inputs")), handles_of(nodes_of(outputs, "outputs"))
        form = _core.TableFormat["as_trained" if tables is None else choice(tables, "tables", ("int8",))]
        _core.export_model(self._executor, checked_path(path), cut, wanted, form)

    def quantize(
        self,
        inputs: Op | Sequence[Op],
        outputs: Op | Sequence[Op],
        weights: str = "int8",
        *,
        exceptions: Exceptions = None,
        round_inputs: bool = True,
    ) -> Model:
        """The model that `export` would write, with the weights of its matmuls and lookups in "int8", "int4" or "bf16".

        `exceptions` gives some variables another format, or None to keep them. Tables keep at least 8 bits unless they
        are listed there. With `round_inputs`, the matmuls also round their inputs to 8 bits or bf16, which is faster.
        """
        cut, wanted = handles_of(nodes_of(inputs, "inputs")), handles_of(nodes_of(outputs, "outputs"))
        return Model(_core.quantize(self._executor, cut, wanted, quantization_of(weights, exceptions, round_inputs)))

    def save(self, file_path: PathLike) -> None:
        """Writes `<name>.npy`, in an existing folder, for each variable and running statistic, all together."""
        self._executor.save(checked_path(file_path))

    def load(self, file_path: PathLike) -> None:
        """Reads what `save` wrote."""
        self._executor.load(checked_path(file_path))
