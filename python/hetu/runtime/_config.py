"""An Executor's options, and the state that executors can share."""

from collections.abc import Iterable, Sequence

from .. import _core
from .._arguments import byte_count, instance, listed, seed_bits, text, whole
from .._attributes import Guarded
from .._device import to_context, to_device
from .._precision import MixedPrecision, half_type, precision_of
from ..arrays._array import NDArray
from ..distributed._servers import get_worker_communicate
from ..graph._node import Ctx, Op, find_topo_sort, handles_of, nodes_of
from ..graph._placement import group_for
from ..graph._variable import PlaceholderOp
from ..optimizer import OptimizerOp
from ._distribution import distribution_of, parallel_of, server_options


def reachable(nodes: Sequence[Op]) -> list[Op]:
    """What running `nodes` involves, in order."""
    params = [param for node in nodes if isinstance(node, OptimizerOp) for param in node.params]
    return find_topo_sort([*nodes, *params])


def variables_among(nodes: Iterable[Op]) -> list[PlaceholderOp]:
    return [node for node in nodes if isinstance(node, PlaceholderOp) and not node.is_fed]


class HetuConfig(Guarded):
    """An Executor's options, and its variables. Executors that are given the same config share their state.

    `ctx` is the device of the nodes that name none: by default the enclosing context's, else `gpu(0)` if there is one,
    else `cpu(0)`. `seed` keys initial values, dropout and shuffling. `optimize=False` skips every optional pass.
    `tf32=True` lets a GPU round the operands of float32 products and convolutions to 10 bits, for its tensor cores.
    `amp` is 'bf16', 'fp16' or a `MixedPrecision`. `numerics='flex16'` simulates Flexpoint. `check_nan` refuses a run
    in which a node makes a NaN, and names the first.
    `disabled_passes` names single optional passes to skip. `memory_limit` bounds the bytes of a run's intermediate
    values, which are computed again where that is needed to fit.

    With `parallel`, a `Parallel` or 'auto', all workers of a job run the program of one process together, and
    `memory_limit` bounds all of a worker's memory. `cluster` stands in for the measurements that 'auto' goes by.

    Otherwise, `comm_mode` ('AllReduce', 'PS' or 'Hybrid') makes each worker a replica; without it `ht.context` decides.
    `grad_reduce` is the 'mean' or the 'sum' of the replicas' gradients, in any mode. `timeout` bounds each wait for
    another process, in seconds (else HETU_TIMEOUT, else 300). `pipeline` is 'gpipe', 'pipedream', 'hetpipe' or '1f1b'.
    With `grad_dtype='bf16'`, dense gradients are all-reduced in that type.
    `shard_optimizer` divides the optimizer's state among the replicas, and `sync_batch_norm` pools their statistics.
    `per_rank` lists the variables of which each replica has its own; by default, the experts between two alltoalls.
    `bsp`, `staleness`, `use_sparse_pull`, `prefetch`, `cstable_policy` and `cache_bound` concern parameter servers.
    """

    def __init__(
        self,
        eval_node_list: Sequence[Op],
        train_name: str | None = "default",
        val_name: str | None = "default",
        ctx: Ctx = None,
        seed: int | None = None,
        comm_mode: str | None = None,
        use_sparse_pull: bool = True,
        cstable_policy: str | None = None,
        bsp: bool = False,
        prefetch: bool = True,
        enable_lazy: bool = True,
        cache_bound: float = 100,
        log_path: str | None = None,
        *,
        optimize: bool = True,
        tf32: bool = False,
        amp: str | MixedPrecision | None = None,
        numerics: str | None = None,
        memory_limit: int | None = None,
        check_nan: bool = False,
        disabled_passes: Sequence[str] = (),
        grad_reduce: str | None = "mean",
        grad_dtype: str | None = None,
        timeout: float | None = None,
        pipeline: str | None = None,
        shard_optimizer: bool = False,
        sync_batch_norm: bool = False,
        staleness: int | None = None,
        per_rank: Sequence[Op] | None = None,
        parallel: _core.Parallel | str | None = None,
        cluster: _core.Cluster | None = None,
    ) -> None:
        self.eval_node_list = nodes_of(eval_node_list, "eval_node_list")
        self.train_name, self.val_name = train_name, val_name
        self.use_sparse_pull, self.cstable_policy, self.cache_bound = (
            use_sparse_pull,
            cstable_policy,
            whole(cache_bound, "cache_bound"),
        )
        self.bsp, self.prefetch, self.enable_lazy, self.log_path = bsp, prefetch, enable_lazy, log_path
        self.optimize, self.tf32 = bool(optimize), bool(tf32)
        self.memory_limit = None if memory_limit is None else byte_count(memory_limit, "memory_limit")
        self.precision = precision_of(amp, numerics, check_nan)
        self.disabled_passes = [text(name, "a pass's name") for name in listed(disabled_passes, "disabled_passes")]

        group = group_for(ctx)
        device = None if ctx is None or group is None else group.local_device
        options = distribution_of(
            group if device is None else None,
            comm_mode,
            grad_reduce,
            timeout,
            pipeline,
            shard_optimizer,
            sync_batch_norm,
        )
        options.grad_dtype = None if grad_dtype is None else half_type(grad_dtype, "grad_dtype")
        options.per_rank = None if per_rank is None else handles_of(nodes_of(per_rank, "per_rank"))
        options.parallel = parallel_of(parallel)
        options.cluster = None if cluster is None else instance(cluster, _core.Cluster, "cluster")
        options.servers = server_options(bsp, staleness, use_sparse_pull, prefetch, cstable_policy, self.cache_bound)
        self.pipeline = None if pipeline is None else pipeline.lower()
        self._start(None if device is None else to_device(device), None if seed is None else seed_bits(seed), options)

    def _start(self, device: _core.Device | None, seed: int | None, options: _core.Distribution) -> None:
        """Joins the job, if there is one, and makes the variables."""
        self._order = reachable(self.eval_node_list)
        variables = variables_among(self._order)
        self._state = _core.State(handles_of(self.eval_node_list), device, seed, options)
        role = self._state.role()
        self.comm_mode = None if role is None or role.comm_mode is None else role.comm_mode.name
        served = self.comm_mode in ("PS", "Hybrid") or self.pipeline == "hetpipe"
        self.ps_comm = get_worker_communicate() if served else None
        if self.ps_comm is not None and self.log_path is not None:
            self.ps_comm.startRecord(self.log_path)
        self.rank = None if role is None else role.rank
        self.local_rank = None if role is None else role.local_rank
        self.nrank = None if role is None else role.workers
        self.replica, self.replicas = (0, 1) if role is None else (role.replica, role.replicas)
        self.context = to_context(self._state.device)
        self._arrays: dict[Op, NDArray] = {}
        self._unexposed = variables

    @property
    def seed(self) -> int:
        """The seed in use, which a checkpoint restores."""
        return self._state.seed()

    @property
    def placeholder_to_arr_map(self) -> dict[Op, NDArray]:
        """The live NDArray of each variable, or of this worker's shard. Inference then packs weights in every run."""
        for variable in self._unexposed:
            if self._state.holds(variable.handle):
                self._arrays.setdefault(variable, NDArray(self._state.live_value(variable.handle)))
        self._unexposed = []
        return self._arrays

    def _add(self, variables: Iterable[PlaceholderOp]) -> None:
        self._unexposed = list(dict.fromkeys([*self._unexposed, *variables]))
        if self._arrays:
            _ = self.placeholder_to_arr_map  # whoever holds the map sees the new variables
