"""Reads a description's XML. Xacro evaluates expressions, so it runs in a subprocess with a timeout."""

import io
import json
import os
import re
import resource
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from robot_adb.description.paths import FileLocator
from robot_adb.description.text import check_not_placeholder, decode_xml
from robot_adb.errors import InputError, check_size, create_unknown_name_error

MAX_XML_BYTES = 20_000_000
XACRO_TIMEOUT_SECONDS = 10
NON_XML_FORMATS = {
    "USD": (".usd", ".usda", ".usdc", ".usdz"),
    "a STEP or IGES model": (".step", ".stp", ".iges", ".igs"),
    "a mesh": (".stl", ".obj", ".glb", ".gltf", ".ply"),
    "a Webots model": (".proto", ".wbt"),
    "an archive": (".zip", ".gz", ".tgz"),
}
_ARGUMENT_NAME = re.compile(r"""(?:<xacro:arg\s[^>]*?\bname\s*=\s*["']|\$\(arg\s+)([^"'\s)]+)""")


class _TrackedArguments(dict[str, str]):
    """Xacro's arguments. `used_names` holds each name that the description declared or read."""

    def __init__(self, arguments: Mapping[str, str]) -> None:
        super().__init__(arguments)
        self.used_names: set[str] = set()

    def __contains__(self, name: object) -> bool:
        self.used_names.add(str(name))
        return super().__contains__(name)

    def __getitem__(self, name: str) -> str:
        self.used_names.add(name)
        return super().__getitem__(name)


def read_xml(path: Path, xacro_args: Mapping[str, str], packages: Mapping[str, str]) -> ElementTree.Element:
    """Return the root element of the file at `path`, with any xacro expanded.

    Args:
        path: A URDF or xacro file.
        xacro_args: Values of xacro arguments, by name.
        packages: Directories of ROS packages, by name.
    """
    root = _parse_file(path)
    if not _uses_xacro(path, root):
        if xacro_args:
            raise InputError(f"{path} is plain URDF, so it takes no xacro arguments")
        return root
    request = json.dumps([str(path.resolve()), dict(xacro_args), dict(packages)])
    command = [sys.executable, "-P", "-X", "utf8", "-m", __name__, request]
    try:
        process = subprocess.run(
            command, capture_output=True, timeout=XACRO_TIMEOUT_SECONDS, stdin=subprocess.DEVNULL
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{path}: xacro expansion timed out after {XACRO_TIMEOUT_SECONDS} s") from None
    if process.returncode:
        message = process.stderr.decode(errors="replace").strip()
        message = message or f"xacro exited with status {process.returncode}"
        raise InputError(f"{path}: {message}")
    return _parse_xml(process.stdout)


def is_xacro(path: Path) -> bool:
    return _uses_xacro(path, _parse_file(path))


def _parse_file(path: Path) -> ElementTree.Element:
    try:
        check_size(path, MAX_XML_BYTES)
        check_not_placeholder(path)
        return _parse_xml(decode_xml(path.read_bytes()))
    except (OSError, expat.ExpatError) as error:
        for format_name, suffixes in NON_XML_FORMATS.items():
            if path.suffix.lower() in suffixes:
                raise InputError(f"{path} is {format_name}, not URDF or xacro") from error
        raise InputError(f"{path}: {error}") from error


def _parse_xml(text: str | bytes) -> ElementTree.Element:
    """Parse without namespace processing, as ROS does. Many files use prefixes that they never declare."""
    builder = ElementTree.TreeBuilder()
    parser = expat.ParserCreate()
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.Parse(text, True)
    return builder.close()


def _uses_xacro(path: Path, root: ElementTree.Element) -> bool:
    return path.suffix.lower() == ".xacro" or any(element.tag.startswith("xacro:") for element in root.iter())


def _expand_xacro(entry_path: str, arguments: dict[str, str], packages: dict[str, str]) -> bytes:
    """Return the expanded XML. This patches the xacro module, so call it only in the subprocess."""
    import xacro
    from xacro import substitution_args

    locator = FileLocator(Path(entry_path), packages)
    resolve_relative_path = xacro.abs_filename_spec

    def find_package(name: str) -> str:
        # A missing package is an error only when a file in it is opened.
        return str(locator.find_package(name) or f"package://{name}")

    def resolve_file_path(reference: str) -> str:
        if not reference.startswith("package://"):
            return resolve_relative_path(reference)
        if (path := locator.find_file(reference)) is None:
            raise InputError(f"cannot find {reference}. Give its package's directory with --package NAME=DIR")
        return str(path)

    sources: list[str] = []

    def open_source(path: str) -> io.StringIO:
        sources.append(decode_xml(Path(path).read_bytes()))
        return io.StringIO(sources[-1])

    # Without ROS, xacro has no way to find a package, and no hook for one.
    substitution_args._eval_find = substitution_args._eval_dict["find"] = find_package
    xacro.abs_filename_spec = resolve_file_path
    xacro.verbosity = 0
    # Xacro opens every description and YAML file as UTF-8.
    xacro.open = open_source
    mappings = _TrackedArguments(arguments)
    try:
        text = xacro.process_file(entry_path, mappings=mappings).toxml("utf-8")
    except Exception as error:
        empty_names = [name for name, value in mappings.items() if value == "" and name not in arguments]
        hint = f" Arguments left empty: {', '.join(empty_names)}." if empty_names else ""
        raise InputError(
            f"xacro: {error}.{hint} Give any that it needs as --xacro-arg NAME:=VALUE"
        ) from error
    # The pattern adds the arguments of branches that were not taken.
    uncommented_source = re.sub(r"<!--.*?-->", "", "".join(sources), flags=re.DOTALL)
    valid_names = mappings.used_names | set(_ARGUMENT_NAME.findall(uncommented_source))
    for name in sorted(arguments.keys() - valid_names):
        raise create_unknown_name_error("xacro argument", name, sorted(valid_names))
    if len(text) > MAX_XML_BYTES:
        raise InputError(f"it expands to more than the limit of {MAX_XML_BYTES:,} bytes")
    return text


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CPU, (2 * XACRO_TIMEOUT_SECONDS, 2 * XACRO_TIMEOUT_SECONDS))
    # Discard anything that the description prints, because stdout carries the result.
    with os.fdopen(os.dup(1), "wb") as output_stream:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        try:
            output_stream.write(_expand_xacro(*json.loads(sys.argv[1])))
        except InputError as error:
            sys.exit(str(error))
