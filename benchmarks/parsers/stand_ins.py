"""SGLang's parsers import GPU and vision packages that they never call."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any
from unittest.mock import MagicMock


class _Importer:
    def __init__(self, packages: tuple[str, ...]) -> None:
        self._packages = packages
        self.made: list[str] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.split(".")[0] in self._packages else None

    def create_module(self, spec: ModuleSpec) -> MagicMock:
        self.made.append(spec.name)
        return MagicMock(__version__="99.0.0", __path__=[], __spec__=spec, __name__=spec.name)

    def exec_module(self, module: Any) -> None:
        pass


@contextmanager
def absent(*packages: str) -> Iterator[None]:
    """Let these packages be imported, as mocks, for the time being."""
    sys.meta_path.append(importer := _Importer(packages))
    try:
        yield
    finally:
        sys.meta_path.remove(importer)
        for name in importer.made:
            del sys.modules[name]
