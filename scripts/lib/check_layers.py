"""Checks the library's layout and the rules of its layers. Run it from the project's root."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LIBRARY = Path("lib/src")
LAYERS = [
    "base",
    "model",
    "runtime",
    "storage",
    "engine",
    "kernels",
    "sources",
    "codecs",
    "formats",
    "checkpoint",
    "transform",
    "check",
    "inspect",
    "save",
    "async",
    "run",
    "distributed",
    "commands",
]
MOST_FILES_IN_A_FOLDER = 30


def sources_in(folder: Path) -> list[Path]:
    return sorted([*folder.rglob("*.h"), *folder.rglob("*.cpp")])


def includes_against_the_order() -> Iterator[str]:
    for path in sources_in(LIBRARY):
        allowed = LAYERS[: LAYERS.index(path.relative_to(LIBRARY).parts[0]) + 1]
        for layer in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE):
            if layer in LAYERS and layer not in allowed:
                yield f"{path}: includes from {layer}/, which comes later"


def includes_of_private_headers() -> Iterator[str]:
    for folder in ("app", "lib/include", "lib/python"):
        for path in sources_in(Path(folder)):
            for header in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
                if (LIBRARY / header).exists() and not Path(folder, header).exists():
                    yield f"{path}: includes the private header {header}"


def crowded_folders() -> Iterator[str]:
    for top in (Path("app"), Path("lib")):
        for folder in [top, *top.rglob("*/")]:
            count = sum(path.suffix in (".h", ".cpp", ".py") for path in folder.glob("*"))
            if count > MOST_FILES_IN_A_FOLDER:
                yield f"{folder}: holds {count} files; group them by subject"


def private_names(path: Path) -> set[str]:
    blocks = re.findall(r"^namespace \{$(.*?)^\}  // namespace$", path.read_text(), re.M | re.S)
    return set(re.findall(r"^(?!template|static_assert)\w[^(=\n]*? (\w+)\(", "".join(blocks), re.M))


# A folder is compiled as one unit, in which two functions of one name would become overloads.
def repeated_private_names() -> Iterator[str]:
    owners: dict[tuple[Path, str], Path] = {}
    for path in sources_in(Path("lib")) + sources_in(Path("app")):
        for name in private_names(path) if path.parent.name != "kernels" else ():
            first = owners.setdefault((path.parent, name), path)
            if first != path:
                yield f"{path}: has a private function `{name}`, and so has {first.name}"


# The linker would take the code of one for the other, without a word.
def repeated_type_names() -> Iterator[str]:
    owners: dict[tuple[str, str], Path] = {}
    for path in sources_in(LIBRARY) + sources_in(Path("lib/include")):
        text = re.sub(
            r"^namespace \{$.*?^\}  // namespace$", "", path.read_text(), flags=re.M | re.S
        )
        space = ""
        for opened, name in re.findall(
            r"^(?:namespace (\S+) \{|(?:struct|class) (\w+) [^;]*?\{)", text, re.M
        ):
            space = opened or space
            if name and (first := owners.setdefault((space, name), path)) != path:
                yield f"{path}: defines `{name}`, and so does {first}"


def lines_that_match(pattern: str, paths: list[Path]) -> Iterator[str]:
    for path in paths:
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if re.search(pattern, line) and not line.lstrip().startswith("//"):
                yield f"{path}:{number}"


def flags_in_messages() -> Iterator[str]:
    for place in lines_that_match(r'"(?:[^"]*[ (])?--[a-z][^"]*"', sources_in(LIBRARY)):
        yield f"{place}: names a flag; pass an Option, which each front end spells"


def searches_of_messages() -> Iterator[str]:
    text = r"(?:cause\(\)|what\(\)|\.message|\.hint)"
    search = rf"{text}\)?(?:\.(?:starts_with|ends_with|r?find\w*|substr)\(| [!=]= [\"k])"
    for place in lines_that_match(search, sources_in(Path("lib")) + sources_in(Path("app"))):
        yield f"{place}: searches a message; use Error::code() or problems()"


def outside(*folders: str) -> list[Path]:
    return [
        path
        for path in sources_in(LIBRARY)
        if not str(path.relative_to(LIBRARY)).startswith(folders)
    ]


def ways_around_storage() -> Iterator[str]:
    calls = "open|l?stat|statx|access|opendir|mkdir|rmdir|unlink|rename|chmod|chown|realpath|dlopen"
    pattern = rf"(?<![\w>])::(?:{calls})\(|std::[io]?fstream|fopen\(|std::filesystem::(?!path\b)"
    pattern += r"|file_system\(\)\.(?!read_at)|Descriptor::open"
    allowed = ("storage/local/", "runtime/module_loader", "storage/remote/http/module/certificates")
    for place in lines_that_match(pattern, outside(*allowed)):
        yield f"{place}: makes a system call on a path; go through a Folder"
    # Round trips are local for now. Spools and pipes always are.
    pattern = r'#include "storage/local/(?!temporary_file|descriptor\.h|standard_output)'
    for place in lines_that_match(pattern, outside("storage/", "async/round_trip")):
        yield f"{place}: knows the local store; go through a Folder"


def comparisons_of_format_names() -> Iterator[str]:
    pattern = r'(?:format_?|format_?(?:\.|->)name|format\(\)(?:\.name)?) [!=]= "|came_from\("'
    families = [f"formats/{each.name}/" for each in (LIBRARY / "formats").glob("*/")]
    families.remove("formats/common/")
    for place in lines_that_match(pattern, outside(*families)):
        yield f"{place}: asks which format it has; let the Format state it"


def main() -> str | None:
    checks = [
        includes_against_the_order,
        includes_of_private_headers,
        crowded_folders,
        repeated_private_names,
        repeated_type_names,
        flags_in_messages,
        searches_of_messages,
        ways_around_storage,
        comparisons_of_format_names,
    ]
    return "\n".join(breach for check in checks for breach in check()) or None


if __name__ == "__main__":
    sys.exit(main())
