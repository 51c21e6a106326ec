"""A plug-in's source and the local modules that it imports: reading, hashing and importing them."""

import ast
import builtins
import functools
import hashlib
import importlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from retinatex.exceptions import InputError

_PACKAGE_FILE = "__init__.py"
_NON_LOCAL_NAMES = sys.stdlib_module_names | {"retinatex"}


@dataclass(frozen=True)
class LocalModule:
    """The source of a module. Its `path` sets `__file__`, and is not part of its identity."""

    name: str
    code: bytes
    is_package: bool
    path: str = field(compare=False)


@dataclass(frozen=True)
class PluginSource:
    """Everything that a worker needs in order to run a plug-in."""

    code: bytes
    modules: tuple[LocalModule, ...] = ()

    @functools.cached_property
    def file_digest(self) -> str:
        """The SHA-256 digest of the plug-in's own file, which was its whole version in release 0.1.0."""
        return hashlib.sha256(self.code).hexdigest()

    @functools.cached_property
    def version(self) -> str:
        """A digest of the plug-in and its local modules. Without any, it equals `file_digest`."""
        if not self.modules:
            return self.file_digest
        lines = [f"{module.name} {hashlib.sha256(module.code).hexdigest()}" for module in self.modules]
        return hashlib.sha256("\n".join([self.file_digest, *lines]).encode()).hexdigest()


def read_plugin_source(path: Path) -> PluginSource:
    """Read a plug-in and, transitively, the local modules that it imports. Nothing is executed.

    A module is local if it is in the plug-in's directory or in the working directory.
    """
    code = _read_file(path)
    directories = [path.absolute().parent, Path.cwd()]
    modules: dict[str, LocalModule] = {}
    # A plug-in may be named after the installed package that it wraps.
    imported_names = _generate_imported_names(code, package="")
    pending_names = [name for name in imported_names if name.partition(".")[0] != path.stem]
    while pending_names:
        name = pending_names.pop()
        if name in modules or (module := _find_module(name, directories)) is None:
            continue
        modules[name] = module
        parent_name = name.rpartition(".")[0]
        pending_names.extend(
            _generate_imported_names(module.code, name if module.is_package else parent_name)
        )
        pending_names.append(parent_name)
        while parent_name and _find_module(parent_name, directories) is None:
            modules[parent_name] = LocalModule(parent_name, b"", True, "")  # a namespace package
            parent_name = parent_name.rpartition(".")[0]
            pending_names.append(parent_name)
    return PluginSource(code, tuple(modules[name] for name in sorted(modules)))


@functools.lru_cache(maxsize=64)
def import_plugin(file_name: str, source: PluginSource) -> ModuleType:
    """Execute a plug-in. Its local modules become submodules of a package that is named after its version.

    Two plug-ins, or two versions of one, can therefore import different modules of the same name.
    """
    module = ModuleType(f"retinatex_plugin_{source.version}")
    sys.modules[module.__name__] = module  # `dataclasses`, for one, looks up the defining module there.
    if source.modules:
        importer = _LocalImporter(module.__name__, source.modules)
        sys.meta_path.insert(0, importer)
        vars(module).update(__path__=[], __package__=module.__name__, __builtins__=importer.builtins)
    exec(compile(source.code, file_name, "exec"), vars(module))
    return module


class _LocalImporter:
    """The import finder and loader of one plug-in's local modules."""

    def __init__(self, package: str, modules: Sequence[LocalModule]) -> None:
        self._package = package
        self._modules = {f"{package}.{module.name}": module for module in modules}
        self.builtins = vars(builtins) | {"__import__": self._import_name}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        source = self._modules[name]
        spec = ModuleSpec(name, self, is_package=source.is_package)  # type: ignore[arg-type]
        if source.is_package and source.path:
            # Compiled extensions are not shipped, and are found where the directory exists.
            spec.submodule_search_locations = [str(Path(source.path).parent)]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        source = self._modules[module.__name__]
        vars(module).update(__builtins__=self.builtins, __file__=source.path)
        exec(compile(source.code, source.path, "exec"), vars(module))

    def _import_name(
        self,
        name: str,
        global_names: Mapping[str, object] | None = None,
        local_names: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        """Replace `__import__`, to redirect absolute imports of local modules to the plug-in's package."""
        top_level_name = f"{self._package}.{name.partition('.')[0]}"
        if level or top_level_name not in self._modules:
            return builtins.__import__(name, global_names, local_names, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", fromlist=fromlist)
        return module if fromlist else importlib.import_module(top_level_name)


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError):
        raise InputError(f"The plug-in file {path} cannot be read.") from None


def _find_module(name: str, directories: Sequence[Path]) -> LocalModule | None:
    """Read the package or module `name` from the first of `directories` that has it."""
    parts = name.split(".")
    if not all(parts) or parts[0] in _NON_LOCAL_NAMES:
        return None
    for directory in directories:
        stem = directory.joinpath(*parts)
        for path in stem / _PACKAGE_FILE, stem.with_suffix(".py"):
            if path.is_file():
                return LocalModule(name, _read_file(path), path.name == _PACKAGE_FILE, str(path))
    return None


def _generate_imported_names(code: bytes, package: str) -> Iterator[str]:
    """Yield each absolute name that an import statement of a module in `package` may load."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):  # Executing the module reports the error.
        return
    package_parts = package.split(".") if package else []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parts = package_parts[: len(package_parts) + 1 - node.level] if node.level else []
            parts += [node.module] if node.module else []
            yield ".".join(parts)
            yield from (".".join([*parts, alias.name]) for alias in node.names)
