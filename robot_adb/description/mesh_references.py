"""Resolves the mesh references in a URDF document, and removes those that supply no geometry."""

from pathlib import Path
from xml.etree.ElementTree import Element

from robot_adb.description.mesh_formats import VISUAL_FORMATS, is_empty_mesh
from robot_adb.description.paths import FileLocator
from robot_adb.description.text import check_not_placeholder
from robot_adb.errors import InputError


def resolve_mesh_references(robot: Element, locator: FileLocator) -> list[str]:
    """Replace each mesh's filename in `robot` with its absolute path, and return the repairs."""
    missing: dict[str, dict[str, None]] = {"collision": {}, "visual": {}}
    repairs = []
    for link in robot.findall("link"):
        for element in [child for child in link if child.tag in missing]:
            if (mesh := element.find("geometry/mesh")) is None:
                continue
            path = locator.find_file(mesh.attrib["filename"])
            if path is None:
                missing[element.tag][mesh.attrib["filename"]] = None
                link.remove(element)
            elif reason := _get_removal_reason(path, element.tag):
                repairs.append(f"{link.attrib['name']}: its {element.tag} mesh is ignored, because {reason}")
                link.remove(element)
            else:
                mesh.set("filename", str(path))
    if missing["collision"]:
        file_list = "".join(f"\n  {name}" for name in missing["collision"])
        raise InputError(
            f"these collision meshes are missing:{file_list}\nIf they are elsewhere, give --package NAME=DIR"
        )
    if missing["visual"]:
        repairs.append(
            f"number of visual meshes that are missing and are not drawn: {len(missing['visual'])}"
        )
    return [*locator.fallback_notices, *repairs]


def _get_removal_reason(path: Path, tag: str) -> str:
    """Return why the mesh is dropped from its <visual> or <collision> `tag`, or "" to keep it.

    An invalid collision mesh is kept, so that reading it raises an error.
    """
    if is_empty_mesh(path):
        return f"{path.name} has no triangles"
    if tag == "visual":
        if path.suffix.lower() not in VISUAL_FORMATS:
            return f"{path.name} is not one of {', '.join(VISUAL_FORMATS)}"
        try:
            check_not_placeholder(path)
        except (InputError, OSError) as error:
            return str(error)
    return ""
