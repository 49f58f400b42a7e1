"""Checks that the imports between Rust modules follow the layer order and have no cycles."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ModulePath = tuple[str, ...]

# For each parent module, its children from the lowest layer to the highest. A child may import its own layer and the
# lower ones, provided that no cycle results. Every child of a listed parent must have a layer.
LAYERS: dict[str, list[str]] = {
    "core/src": [
        "bits byte_source directory error format hash interrupt memory sort sorted_set",
        "key",
        "sketch bloom",
        "ttl map",
        "membership",
        "table",
    ],
    "src": ["pg", "registry", "key", "types", "aggregate citus", "filter_table fused", "api", "pg_tests"],
    "src/fused": [
        "plan_data",
        "batch",
        "accumulator hash expr",
        "join_rules",
        "source operator",
        "executor",
        "planner",
    ],
}
# Parent modules whose children have no layer order, but must not form a cycle.
ACYCLIC_PARENTS = ["src/pg"]
# Modules that may import only their own submodules and the listed modules.
ALLOWED_IMPORTS = {"src/fused/planner": ["src/fused/plan_data", "src/fused/join_rules", "src/registry", "src/pg"]}

CRATE_ROOTS = ["core/src", "src"]
COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|r#".*?"#|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
INLINE_MODULE_OR_PATH = re.compile(r"\bmod\s+(\w+)\s*\{|(?<![\w:])(?=(?:crate|super|self)::)|[{}]")
PATH_SEGMENT = re.compile(r"\s*(\w+|\*)(\s*::|\s+as\s+\w+)?")


@dataclass(frozen=True)
class Import:
    location: str
    source: ModulePath
    target: ModulePath


def split_path(path: str) -> ModulePath:
    return tuple(path.split("/"))


def parse_use_tree(code: str, offset: int) -> tuple[list[ModulePath], int]:
    """Returns the paths of the use tree or plain path at `offset`, and the offset of its end."""
    prefix: ModulePath = ()
    while segment := PATH_SEGMENT.match(code, offset):
        prefix, offset = (*prefix, segment[1]), segment.end()
        if not segment[0].endswith("::"):
            return [prefix], offset
    if not code.startswith("{", offset):
        return [prefix] if prefix else [], offset
    paths: list[ModulePath] = []
    while code[offset] != "}":
        branches, offset = parse_use_tree(code, offset + 1)
        paths += [prefix + branch for branch in branches]
        while code[offset].isspace():
            offset += 1
    return paths, offset + 1


def resolve_path(path: ModulePath, module: ModulePath, crate_root: ModulePath) -> ModulePath:
    """Converts `path`, which occurs in `module`, to a path from the repository root."""
    for segment in path:
        match segment:
            case "crate":
                module = crate_root
            case "super":
                module = module[:-1]
            case "self":
                pass
            case _:
                module = (*module, segment)
    return module


def get_module_path(file: Path) -> ModulePath:
    return file.parent.parts if file.name in ("mod.rs", "lib.rs") else file.with_suffix("").parts


def iter_imports(file: Path, crate_root: ModulePath) -> Iterator[Import]:
    """Yields each path in `file` that starts with `crate`, `super` or `self`."""
    code = COMMENT_OR_LITERAL.sub(lambda match: "\n" * match[0].count("\n"), file.read_text())
    # For each open brace, the name of the inline module that it starts, if any.
    open_braces: list[str | None] = []
    for match in INLINE_MODULE_OR_PATH.finditer(code):
        if match[0] == "}":
            open_braces.pop()
        elif match[0]:
            open_braces.append(match[1])
        else:
            module = (*get_module_path(file), *filter(None, open_braces))
            line_number = code.count("\n", 0, match.start()) + 1
            for path in parse_use_tree(code, match.start())[0]:
                yield Import(f"{file}:{line_number}", module, resolve_path(path, module, crate_root))


def get_child_name(module: ModulePath, parent: str) -> str | None:
    """Returns the child of `parent` that contains `module`."""
    prefix = split_path(parent)
    return module[len(prefix)] if len(module) > len(prefix) and module[: len(prefix)] == prefix else None


def list_children(parent: str) -> set[str]:
    entries = [entry for entry in Path(parent).iterdir() if entry.is_dir() or entry.suffix == ".rs"]
    return {entry.stem for entry in entries} - {"mod", "lib"}


def find_sibling_imports(imports: list[Import], parent: str) -> dict[tuple[str, str], str]:
    """Maps each (importing child, imported child) pair of `parent` to the location of one such import."""
    children = list_children(parent)
    locations: dict[tuple[str, str], str] = {}
    for entry in imports:
        source, target = get_child_name(entry.source, parent), get_child_name(entry.target, parent)
        if source and target and source != target and {source, target} <= children:
            locations.setdefault((source, target), entry.location)
    return locations


def check_cycles(imports: list[Import], parent: str) -> Iterator[str]:
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for source, target in find_sibling_imports(imports, parent):
        sorter.add(target, source)
    try:
        sorter.prepare()
    except CycleError as error:
        yield f"{parent}: import cycle: {' -> '.join(error.args[1])}"


def check_layers(imports: list[Import], parent: str) -> Iterator[str]:
    layer_indexes = {name: index for index, layer in enumerate(LAYERS[parent]) for name in layer.split()}
    for name in sorted(list_children(parent) - layer_indexes.keys()):
        yield f"{parent}: module {name} is missing from LAYERS"
    for (source, target), location in find_sibling_imports(imports, parent).items():
        if {source, target} <= layer_indexes.keys() and layer_indexes[source] < layer_indexes[target]:
            yield f"{location}: {source} imports {target}, which is in a higher layer"


def is_inside(module: ModulePath, ancestor: str) -> bool:
    return module[: len(split_path(ancestor))] == split_path(ancestor)


def check_allowed_imports(imports: list[Import], module: str) -> Iterator[str]:
    allowed_modules = [module, *ALLOWED_IMPORTS[module]]
    for entry in imports:
        # The items of the crate root are the exported macros.
        is_macro = len(entry.target) == 2 and entry.target[1] not in list_children("src")
        is_allowed = is_macro or any(is_inside(entry.target, allowed) for allowed in allowed_modules)
        if is_inside(entry.source, module) and not is_allowed:
            yield f"{entry.location}: {module} may not import {'::'.join(entry.target[1:])}"


def main() -> int:
    files = [(file, split_path(root)) for root in CRATE_ROOTS for file in sorted(Path(root).rglob("*.rs"))]
    imports = [entry for file, crate_root in files for entry in iter_imports(file, crate_root)]
    violations = [
        *(violation for parent in LAYERS for violation in check_layers(imports, parent)),
        *(violation for parent in [*LAYERS, *ACYCLIC_PARENTS] for violation in check_cycles(imports, parent)),
        *(violation for module in ALLOWED_IMPORTS for violation in check_allowed_imports(imports, module)),
    ]
    for violation in violations:
        print(violation, file=sys.stderr)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
