"""Files of state, which are safetensors, and of programs. Loading checks everything first, and never runs code."""

import os
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np

from .. import _core
from .._arguments import PathLike, checked_path, instance, listed, text
from ..arrays._array import tensor_of
from ..arrays._tensors import Array
from ..errors import HetuOSError, HetuValueError
from ..graph._node import Op
from ..runtime._weights import annotated
from ._executor import Executor
from ._program import Parameter, Program, Type, Variable, default_main_program, set_values, variables_named
from ._scope import global_scope, initialised
from ._serialising import check_keywords, from_bytes, normalize_program, serialize_program, to_bytes
from ._strategy import program_of
from ._variables import is_persistable

_METADATA = {"format": "hetu-static-state", "version": "1"}
_SUFFIXES = ".pdparams", ".pdopt", ".pdmodel"
_SCHEDULES = "hetu/schedules/"  # begins the names of the schedules' tensors in a file

_Result = TypeVar("_Result")


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HetuOSError(f"cannot make the folder {folder}: {error.strerror}") from None


def _prefix(path: PathLike) -> str:
    prefix = os.fspath(checked_path(path))
    if not os.path.basename(prefix):
        raise HetuValueError(f'the path is "{prefix}", but must end in the first part of a file\'s name')
    return prefix


def _digest(states: Iterable[Mapping[str, Array]]) -> int:
    digest = 0
    for state in states:
        for name in sorted(state):
            digest = zlib.crc32(np.ascontiguousarray(state[name]).data, zlib.crc32(name.encode(), digest))
    return digest


def _write_together(
    states: Mapping[PathLike, Mapping[str, Array]], graphs: Mapping[str, bytes], notes: Mapping[str, str]
) -> None:
    """Replaces all files or none. Each says which save it is of, in case they are copied apart."""
    for path in states:
        _make_folder(Path(path).parent)
    tensors = [
        (path, {name: tensor_of(array, name) for name, array in state.items()}) for path, state in states.items()
    ]
    metadata = {**_METADATA, **notes}
    if len(states) > 1:
        names = sorted(name for state in states.values() for name in state)
        metadata |= {"names": str(zlib.crc32(repr(names).encode())), "values": str(_digest(states.values()))}
    _core.save_together(tensors, metadata, [(path, [np.frombuffer(data, np.uint8)]) for path, data in graphs.items()])


def _refuse_overwriting(program: Program, path: PathLike, state: Mapping[str, Array]) -> None:
    """Workers that divide a model by hand or in a pipeline each have their own. Those of servers have one."""
    stores = [store for cache in program._family.caches.values() for store in cache["stores"].values()]
    if not any(store.config.ps_comm for store in stores):
        variables = program.global_block().vars
        learned = {name for name, item in variables.items() if isinstance(item, Parameter) and item.handle.trainable}
        _core.refuse_overwriting(path, _digest([{name: state[name] for name in learned & state.keys()}]))


def _read(path: PathLike) -> tuple[dict[str, Array], dict[str, str]]:
    tensors, metadata = _core.load_tensors(path)
    if metadata.get("format") == _METADATA["format"] and metadata.get("version") != _METADATA["version"]:
        raise HetuOSError(f"cannot load {path}: its format version is {metadata.get('version')}. Upgrade Hetu")
    return {name: tensor.numpy() for name, tensor in tensors.items()}, metadata


def _while_whole(folder: PathLike, read: Callable[[], _Result]) -> _Result:
    results: list[_Result] = []
    _core.read_together(folder, lambda: results.append(read()))
    return results[0]


def _file_of(folder: PathLike, name: str) -> Path:
    """Whatever the name, it is one file within the folder."""
    return Path(folder, quote(name, safe="@") if name.strip(".") else name.replace(".", "%2E"))


def _restore(types: Mapping[str, Type | None], values: Mapping[str, Array], source: object) -> None:
    if missing := [name for name, known in types.items() if name not in values and known is not None]:
        raise HetuValueError(f"cannot load {source}: it lacks {', '.join(missing)}")
    set_values(types, {name: values[name] for name in types if name in values}, global_scope())


def _restore_program(
    program: Program, types: Mapping[str, Type | None], state: Mapping[str, Array], source: object
) -> None:
    """The schedules are set too, if all of the state is."""
    with program._loading(
        state, text(f"cannot load {source}", "the path"), types.keys() >= program._state_types().keys()
    ):
        _restore(types, state, source)


def _schedules(program: Program) -> dict[str, Array]:
    return {_SCHEDULES + name: array for name, array in program._schedules().items()}


def _types(variables: Iterable[Variable]) -> dict[str, Type | None]:
    return {variable.name: variable._type() for variable in variables}


def save_to_file(path: PathLike, content: bytes) -> None:
    """Replaces the file with `content` atomically."""
    _core.replace_files([(checked_path(path), [np.frombuffer(instance(content, bytes, "content"), np.uint8)])])


def load_from_file(path: PathLike) -> bytes:
    """The file's bytes."""
    try:
        return Path(checked_path(path)).read_bytes()
    except OSError as error:
        raise HetuOSError(f"cannot read {path}: {error.strerror}") from None


def save(program: Program, model_path: PathLike, protocol: int = 4, **configs: Any) -> None:
    """Writes three files together: `model_path` + ".pdparams", ".pdopt" with other state and schedules, ".pdmodel"."""
    check_keywords(configs)
    program, prefix = program_of(program, default_main_program()), _prefix(model_path)
    states: dict[PathLike, Mapping[str, Array]] = {
        f"{prefix}.pdparams": program.state_dict("param"),
        f"{prefix}.pdopt": {**program.state_dict("opt"), **_schedules(program)},
    }
    _refuse_overwriting(program, f"{prefix}.pdparams", states[f"{prefix}.pdparams"])
    feeds = [variable for variable in program.list_vars() if variable.operator_name in ("placeholder", "dataloader")]
    try:
        graph = to_bytes(feeds, program._ends(), program._for_test)
    except HetuValueError as error:
        _write_together(states, {}, program._uses())
        Path(f"{prefix}.pdmodel").unlink(missing_ok=True)
        warnings.warn(f"the state is saved, but not the graph: {error}", stacklevel=2)
    else:
        _write_together(states, {f"{prefix}.pdmodel": graph}, program._uses())


def _files_at(path: PathLike, names: list[str] | None) -> list[Path]:
    """What `save_vars` wrote: those of a folder, or the one file."""
    if not os.path.isdir(path):
        return [Path(path)]
    wanted = Path(path).iterdir() if names is None else (_file_of(path, name) for name in names)
    return sorted(file for file in wanted if file.is_file())


def _read_all(files: Iterable[Path], names: list[str] | None, source: PathLike) -> dict[str, Array]:
    state: dict[str, Array] = {}
    uses: dict[str, str] = {}
    saves: dict[str, tuple[str, Path]] = {}
    for file in files:
        arrays, metadata = _read(file)
        if "names" in metadata:
            values, first = saves.setdefault(metadata["names"], (metadata.get("values", ""), file))
            if values != metadata.get("values"):
                raise HetuOSError(f"cannot load {source}: {first.name} and {file.name} are of two different saves")
        state |= arrays
        uses |= {key: note for key, note in metadata.items() if key.startswith("use.")}
    schedules = {name.removeprefix(_SCHEDULES): state.pop(name) for name in [*state] if name.startswith(_SCHEDULES)}
    if missing := [name for name in names or () if name not in state]:
        raise HetuValueError(f"cannot load {source}: it lacks {', '.join(missing)}")
    return annotated(state if names is None else {name: state[name] for name in names}, uses=uses, schedules=schedules)


def _read_vars(path: PathLike, names: list[str] | None, source: PathLike) -> dict[str, Array]:
    folder = path if os.path.isdir(path) else Path(path).parent
    return _while_whole(folder, lambda: _read_all(_files_at(path, names), names, source))


def _names(var_list: Any) -> list[str]:
    items = [var_list] if isinstance(var_list, str | Op) else listed(var_list, "var_list")
    return [text(getattr(item, "name", item), "each name in var_list") for item in items]


def load_program_state(model_path: PathLike, var_list: Any = None) -> dict[str, Array]:
    """The arrays, by name, that `save` or `save_vars` wrote. The path may have one of `save`'s suffixes."""
    path = os.fspath(checked_path(model_path))
    prefix = next((path.removesuffix(suffix) for suffix in _SUFFIXES if path.endswith(suffix)), path)
    names = None if var_list is None else _names(var_list)

    def read_saved() -> dict[str, Array] | None:
        files = [Path(prefix + suffix) for suffix in _SUFFIXES[:2] if os.path.exists(prefix + suffix)]
        return _read_all(files, names, path) if os.path.isfile(f"{prefix}.pdparams") else None

    if (state := _while_whole(os.path.dirname(prefix), read_saved)) is not None:
        return state
    return _read_vars(path if os.path.exists(path) else f"{prefix}.pdparams", names, path)


def load(program: Program, model_path: PathLike, executor: Executor | None = None, var_list: Any = None) -> None:
    """Sets all of the program's state, or `var_list`, in the global scope. The startup program need not have run."""
    program = program_of(program, default_main_program())
    types = program._state_types() if var_list is None else _types(variables_named(var_list, program, "var_list"))
    state = load_program_state(model_path, None if var_list is None else list(types))
    _restore_program(program, types, state, model_path)


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """`program.set_state_dict`, in the global scope."""
    program_of(program, default_main_program()).set_state_dict(state_dict)


def _chosen(
    program: Program | None, given: Any, predicate: Callable[[Variable], bool] | None
) -> dict[str, Type | None]:
    program = program_of(program, default_main_program())
    if given is not None:
        return _types(variables_named(given, program, "vars"))
    if predicate is None or predicate is is_persistable:
        return program._state_types()
    return _types(filter(predicate, program.list_vars()))


def save_vars(
    executor: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Any = None,
    predicate: Callable[[Variable], bool] | None = None,
    filename: str | None = None,
) -> None:
    """Writes `vars`, else those that pass `predicate`, else all state: a file for each, or all in `filename`."""
    program, folder = program_of(main_program, default_main_program()), checked_path(dirname)
    arrays = {name: np.array(initialised(global_scope(), name)) for name in _chosen(program, vars, predicate)}
    states: dict[PathLike, dict[str, Array]] = (
        {_file_of(folder, name): {name: array} for name, array in arrays.items()}
        if filename is None
        else {Path(folder, filename): dict(arrays)}
    )
    if not states:
        return
    first = next(iter(states))
    if arrays.keys() >= program._state_types().keys():
        states[first] |= _schedules(program)
    _refuse_overwriting(program, first, arrays)
    _write_together(states, {}, program._uses())


def load_vars(
    executor: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Any = None,
    predicate: Callable[[Variable], bool] | None = None,
    filename: str | None = None,
) -> None:
    """Reads what `save_vars` wrote into the global scope."""
    types = _chosen(main_program, vars, predicate)
    source = Path(checked_path(dirname), filename or "")
    _restore_program(
        program_of(main_program, default_main_program()), types, _read_vars(source, [*types], source), source
    )


def serialize_persistables(feed_vars: Any, fetch_vars: Any, executor: Executor, **kwargs: Any) -> bytes | None:
    """The bytes of the state that `serialize_program` of the same arguments needs; None if there is none."""
    check_keywords(kwargs, "program")
    program = program_of(kwargs.get("program"), default_main_program())
    if not (state := normalize_program(program, feed_vars, fetch_vars).state_dict()):
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "persistables")
        _write_together({path: state}, {}, {})
        return load_from_file(path)


def deserialize_persistables(program: Program, data: bytes | None, executor: Executor) -> None:
    """Fills the global scope with the program's state from `serialize_persistables`."""
    state: dict[str, Array] = {}
    if data is not None:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "persistables")).write_bytes(instance(data, bytes, "data"))
            state = _read(path)[0]
    _restore(instance(program, Program, "program")._state_types(), state, "the persistables")


def save_inference_model(
    path_prefix: PathLike, feed_vars: Any, fetch_vars: Any, executor: Executor, **kwargs: Any
) -> None:
    """Writes the normalised main program, or `program=`, to a file ".pdmodel", and its state to ".pdiparams"."""
    prefix, graph = _prefix(path_prefix), serialize_program(feed_vars, fetch_vars, **kwargs)
    path, state = f"{prefix}.pdiparams", from_bytes(graph, prefix).state_dict()
    _refuse_overwriting(program_of(kwargs.get("program"), default_main_program()), path, state)
    _write_together({path: state}, {f"{prefix}.pdmodel": graph}, {"program": str(zlib.crc32(graph))})


def _named_file(folder: PathLike, name: PathLike, suffix: str) -> str:
    path = os.path.join(checked_path(folder), checked_path(name))
    return path + suffix if os.path.exists(path + suffix) else path


def load_inference_model(path_prefix: PathLike | None, executor: Executor, **kwargs: Any) -> list[Any]:
    """`[program, the feeds' names, the fetches]`, with the state loaded into the global scope.

    `model_filename=` and `params_filename=` name two files in the folder `path_prefix`, or for None are their bytes.
    """
    check_keywords(kwargs, "model_filename", "params_filename")
    names = kwargs.get("model_filename"), kwargs.get("params_filename")
    if path_prefix is None:
        program = from_bytes(instance(names[0], bytes, "model_filename"), "the program")
        deserialize_persistables(program, names[1], executor)
    else:

        def read() -> tuple[Program, dict[str, Array], str]:
            graph, state = (
                _prefix(path_prefix) + suffix if name is None else _named_file(path_prefix, name, suffix)
                for name, suffix in zip(names, (".pdmodel", ".pdiparams"), strict=True)
            )
            loaded = from_bytes(data := load_from_file(graph), graph)
            arrays, metadata = _read(state)
            # Files that are named one by one may be paired at will.
            if names == (None, None) and metadata.get("program", own := str(zlib.crc32(data))) != own:
                raise HetuOSError(f"cannot load {graph}: it and {state} are of two different saves")
            return loaded, arrays, state

        folder = os.path.dirname(_prefix(path_prefix)) if names == (None, None) else checked_path(path_prefix)
        program, arrays, source = _while_whole(folder, read)
        _restore(program._state_types(), arrays, source)
    return [program, [feed.name for feed in program._feeds], list(program._fetches)]
