"""An import hook that prevents two side effects of loading bitsandbytes.

On some CPUs bitsandbytes downloads an inference kernel from the Hub, which gametape cannot use
(see `BaseModelLoader`). It also passes its fallback kernels to `torch.compile`, which imports the
whole compiler. A hook is needed because `transformers`, PEFT and Accelerate all import it.
"""

import logging
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


def install_import_hook() -> None:
    sys.meta_path.insert(0, _BitsandbytesFinder())


class _BitsandbytesFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == "bitsandbytes" else None
        if spec and spec.origin:
            spec.loader = _BitsandbytesLoader(name, spec.origin)
        return spec


class _BitsandbytesLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        torch: Any = import_module("torch")
        logger, compile_function = logging.getLogger("bitsandbytes.backends.cpu.ops"), torch.compile
        kernels = sys.modules.pop("kernels", None)
        sys.modules["kernels"] = None  # type: ignore[assignment]  # makes the import fail
        logger.disabled, torch.compile = True, partial(_compile_lazily, compile_function)
        try:
            super().exec_module(module)
        finally:
            logger.disabled, torch.compile = False, compile_function
            del sys.modules["kernels"]
            if kernels:
                sys.modules["kernels"] = kernels


def _compile_lazily(compile_function: Any, function: Any = None, **options: Any) -> Callable:
    """Replace `torch.compile`: compile `function` at its first call."""
    if function is None:  # used as a decorator with options
        return partial(_compile_lazily, compile_function, **options)
    get_compiled = cache(partial(compile_function, function, **options))
    return wraps(function)(lambda *args, **kwargs: get_compiled()(*args, **kwargs))
