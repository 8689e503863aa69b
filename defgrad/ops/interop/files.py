"""`save` and `load`: a container of arrays as an `.npz` file, without pickle.

Each array is a member named by its path, such as `layers/0/w`. One more member, `__defgrad__`, holds
JSON: the format's version, and the container with a record in the place of each leaf.
"""

from __future__ import annotations

import json
import os
import secrets
import zipfile
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from defgrad.errors import DTypeError, Error, ShapeError
from defgrad.ir import Type
from defgrad.ir.spec import Spec
from defgrad.ir.types import BFLOAT16
from defgrad.ops.interop import npz
from defgrad.tracer import tree as trees
from defgrad.tracer.array import concrete
from defgrad.tracer.intake import WEAK_DTYPES, foreign_buffer, from_foreign, is_array, plain
from defgrad.tracer.statics import Fields

_VERSION = 1
_INDEX = "__defgrad__"
_KEY_TYPES = (str, int, float, bool, type(None))


class FileError(Error, ValueError):
    """A file is damaged, or is not what was expected."""


def _steps(structure: trees.Structure) -> list[Any]:
    """The key or the index of each child."""
    if structure.kind is dict:
        return list(structure.extra[0])
    shallow = structure._replace(children=(trees.LEAF,) * len(structure.children))
    return [path.strip(".[]'") for path in trees.paths(shallow)]


def _paths(structure: trees.Structure, prefix: str = "") -> Iterator[str]:
    if structure.kind is None:
        yield prefix.removeprefix("/") or "value"
        return
    for step, child in zip(_steps(structure), structure.children, strict=True):
        yield from _paths(child, f"{prefix}/{str(step).replace('%', '%25').replace('/', '%2F')}")


def _describe(structure: trees.Structure, records: Iterator[Any]) -> Any:
    kind, extra, children = structure
    if kind is None or kind is type(None):
        return {"value": None} if kind else next(records)
    if trees.is_adapter(kind):
        raise DTypeError(
            f"A {kind.__name__} cannot be saved. Save its arrays, or use its library's own format."
        )
    items = [_describe(child, records) for child in children]
    if kind is list or kind is tuple:
        return {kind.__name__: items}
    pairs = dict(zip(_steps(structure), items, strict=True))
    if not all(isinstance(key, _KEY_TYPES) for key in pairs):
        raise DTypeError(
            f"Only strings and numbers can be saved as keys, not those of {structure}."
        )
    return {"dict": [[key, pairs[key]] for key in (extra[1] if kind is dict else pairs)]}


def _record(path: str, leaf: Any, members: dict[str, NDArray[Any]]) -> dict[str, Any]:
    if isinstance(leaf, str):
        return {"value": leaf}
    if not is_array(leaf):
        if callable(leaf):
            return {"function": path}
        raise DTypeError(
            f"`{path}` is a {type(leaf).__name__}, but only arrays, numbers and strings can be saved."
        )
    if path in members or path == _INDEX:
        raise FileError(f"Two entries would be saved as `{path}`. Rename one.")
    x = from_foreign(plain(leaf))
    members[path] = np.asarray(x).view(np.uint16) if x.dtype == BFLOAT16 else np.asarray(x)
    form = "number" if type(leaf) in WEAK_DTYPES else "weak" if x._weak else "array"
    return {form: path, "dtype": x.dtype.name}


def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Write a container of arrays, numbers and strings to an `.npz` file.

    The file is replaced in one step, so a failure leaves the old one as it was.
    """
    leaves, structure = trees.flatten(tree)
    members: dict[str, NDArray[Any]] = {}
    records = [
        _record(name, leaf, members) for name, leaf in zip(_paths(structure), leaves, strict=True)
    ]
    members[_INDEX] = np.array(
        json.dumps({"version": _VERSION, "tree": _describe(structure, iter(records))})
    )
    target = os.path.realpath(path)
    partial = f"{target}.{secrets.token_hex(4)}.partial"
    try:
        with open(partial, "xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in members.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        if os.path.exists(partial):
            os.unlink(partial)


class _Function:
    """A placeholder for a function, which is not saved. `load` takes it from `like`."""


def _rebuild(record: dict[str, Any], members: dict[str, NDArray[Any]]) -> Any:
    ((form, content),) = [item for item in record.items() if item[0] != "dtype"]
    if form in ("list", "tuple"):
        return (list if form == "list" else tuple)(_rebuild(item, members) for item in content)
    if form == "dict":
        return {key: _rebuild(item, members) for key, item in content}
    if form in ("value", "function"):
        return content if form == "value" else _Function()
    array = members[content].view(BFLOAT16) if record["dtype"] == "bfloat16" else members[content]
    return array.item() if form == "number" else concrete(foreign_buffer(array), form == "weak")


def _read(path: str | os.PathLike[str]) -> tuple[Any, bool]:
    """What the file holds, and whether it has our index."""
    with open(path, "rb") as file:
        try:
            members = npz.read_arrays(file)
            if _INDEX not in members:
                return {name: concrete(foreign_buffer(x)) for name, x in members.items()}, False
            index = json.loads(members[_INDEX].item())
            if index["version"] <= _VERSION:
                return _rebuild(index["tree"], members), True
        except MemoryError:
            raise
        # The decompressors and NumPy's header parser each have errors of their own.
        except Exception as error:
            raise FileError(
                f"{os.fspath(path)} is truncated, damaged or not an .npz file of arrays: {error}"
            ) from None
    raise FileError(
        f"{os.fspath(path)} has format {index['version']}, which needs a newer defgrad."
    )


def _type_of(leaf: Any) -> Type | str:
    if isinstance(leaf, Spec):
        return leaf._type
    return from_foreign(plain(leaf))._type if is_array(leaf) else type(leaf).__name__


def _matched(name: str, stored: Any, like: Any, file: str) -> Any:
    if isinstance(stored, _Function) and callable(like):
        return like
    found, expected = _type_of(stored), _type_of(like)
    if found != expected:
        same_shape = (
            isinstance(found, Type) and isinstance(expected, Type) and found.shape == expected.shape
        )
        raise (DTypeError if same_shape else ShapeError)(
            f"`{name}` is {found} in {file}, but {expected} in `like`."
        )
    return stored


def _gathered(like: Any, path: str, stored: Collection[str], leaves: list[Any]) -> trees.Structure:
    """`trees.gather`. But a static field is a leaf if the file has it."""
    if (parts := trees.opened(like)) is None:
        return trees.gather(like, leaves)
    kind, extra, children = parts
    if isinstance(extra, Fields):
        starts = tuple(f"{path}/{name}/" for name in extra.statics)
        if any(f"/{name}/".startswith(starts) for name in stored):
            extra, children = (names := extra.order), [getattr(like, name) for name in names]
    shallow = trees.Structure(kind, extra, (trees.LEAF,) * len(children))
    pairs = zip(children, _paths(shallow, path), strict=True)
    inner = tuple(_gathered(x, f"/{name}", stored, leaves) for x, name in pairs)
    return shallow._replace(children=inner)


def load(path: str | os.PathLike[str], like: Any = None) -> Any:
    """Read what `save` wrote, or a dict of the arrays in any `.npz` file.

    Dataclasses and other named containers come back as dicts, unless `like` is given: a container
    of arrays or `Spec`s with the same paths, shapes and dtypes, whose structure the result takes.
    """
    stored, indexed = _read(path)
    leaves, structure = trees.flatten(stored)
    if like is None:
        if any(isinstance(leaf, _Function) for leaf in leaves):
            raise FileError(
                f"{os.fspath(path)} was saved with functions in it. Supply them with `like=`."
            )
        return stored
    by_path = dict(zip(_paths(structure), leaves, strict=True)) if indexed else stored
    examples: list[Any] = []
    wanted = _gathered(like, "", by_path, examples)
    names = list(_paths(wanted))
    if by_path.keys() != set(names):
        missing, spare = sorted(set(names) - by_path.keys()), sorted(by_path.keys() - set(names))
        raise ShapeError(
            f"{os.fspath(path)} does not match `like`. It lacks {missing}, and has {spare} to spare."
        )
    matched = [
        _matched(name, by_path[name], x, os.fspath(path))
        for name, x in zip(names, examples, strict=True)
    ]
    return trees.unflatten(wanted, matched)
