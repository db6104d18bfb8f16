"""Finds the source and data files that a module depends on, without executing any of them."""

import ast
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

from gametape.errors import GametapeError


def find_imported_files(modules: Iterable[str]) -> dict[str, Path]:
    """Return the source file of `modules` and of all that they import, by module name.

    Imports are followed into gametape, the packages of `modules`, and code that is not installed.
    """
    pending = list(modules)
    packages = {"gametape", *(name.partition(".")[0] for name in pending)}
    files: dict[str, Path] = {}
    visited = set()
    while pending:
        name = pending.pop()
        top_level = name.partition(".")[0]
        if name in visited or not (top_level in packages or _is_user_code(top_level)):
            continue
        visited.add(name)
        if "." in name:
            pending.append(name.rpartition(".")[0])
        if path := _find_source_file(name):
            files[name] = path
            pending.extend(_list_imports(name, path))
    return dict(sorted(files.items()))


@cache
def find_data_files(source_file: Path) -> tuple[Path, ...]:
    """Return the files beside `source_file` whose names are string literals in it."""
    nodes = ast.walk(_parse_source(source_file))
    literals = {node.value for node in nodes if isinstance(node, ast.Constant)}
    siblings = sorted(source_file.parent.iterdir())
    return tuple(path for path in siblings if path.name in literals and path.is_file())


@cache
def _find_locations(top_level: str) -> list[Path]:
    """Return the directories of a top-level package, or the file of a top-level module."""
    spec = find_spec(top_level) if top_level != "__main__" else None
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return [Path(directory) for directory in spec.submodule_search_locations]
    return [Path(spec.origin)] if spec.has_location and spec.origin else []


def _is_user_code(top_level: str) -> bool:
    if top_level in sys.stdlib_module_names:
        return False
    install_directories = {"site-packages", "dist-packages"}
    return any(install_directories.isdisjoint(path.parts) for path in _find_locations(top_level))


def _find_source_file(name: str) -> Path | None:
    top_level, *submodules = name.split(".")
    for location in _find_locations(top_level):
        stem = location.joinpath(*submodules)
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            if path.is_file():
                return path
    return None


def _parse_source(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise GametapeError(f"{path}, line {error.lineno}: {error.msg}") from error


@cache
def _list_imports(name: str, path: Path) -> tuple[str, ...]:
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    return tuple(_iterate_imported_names(_parse_source(path), package))


def _iterate_imported_names(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
