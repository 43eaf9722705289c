"""experiment.json: an experiment's runs, and the inputs that each variant was trained with."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from robot_adb.config.task_file import resolve_file_paths
from robot_adb.config.toml_file import validate_table
from robot_adb.errors import InputError
from robot_adb.files import Migration, read_versioned_json, write_file_atomically
from robot_adb.lab.recipe import Job, MetricName
from robot_adb.runs.consent import reject_xacro
from robot_adb.runs.directory import RECORD_FILE, RunDirectory
from robot_adb.runs.user_files import hash_files

MANIFEST = "experiment.json"
# Format 2 added the optional "files" of an identity. Without it, `_hash_run_copies` supplies the hashes.
MIGRATIONS: dict[int, Migration] = {1: lambda contents: contents}
FORMAT_VERSION = max(MIGRATIONS) + 1


class RunEntry(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """One job. `directory` is relative to the experiment's."""

    panel: str
    variant: str
    seed: int
    metric: MetricName
    target: float | None
    directory: str = Field(validation_alias="folder", serialization_alias="folder")


class Manifest(BaseModel):
    """`identities` maps each variant's directory to its `Job.compute_identity`."""

    format_version: int
    summary: str
    runs: list[RunEntry]
    identities: dict[str, dict[str, Any]]


def read_manifest(output_directory: Path) -> Manifest:
    """Read the manifest in any format. Raise `InputError` if it is missing or invalid."""
    path = output_directory / MANIFEST
    if not path.is_file():
        raise InputError(f"{output_directory} is not an experiment directory: it has no {MANIFEST}")
    return validate_table(Manifest, read_versioned_json(path, MIGRATIONS), f"{path} is damaged")


def write_manifest(summary: str, jobs: Sequence[Job], output_directory: Path) -> None:
    """Write the manifest, or raise `InputError` if a variant has runs that were trained with other inputs."""
    # A variant that was removed from the recipe keeps its entry, since its runs remain on disk.
    identities = read_manifest(output_directory).identities if any(output_directory.glob("[!.]*")) else {}
    for key, job in {job.variant_key: job for job in jobs}.items():
        identity = job.compute_identity()
        directory = output_directory / key
        has_runs = key in identities and any(directory.glob("*/*.csv"))
        if has_runs and (difference := _find_difference(identities[key], identity, job, directory)):
            raise InputError(
                f"{directory} holds runs of {job.variant!r} with {difference}. "
                "Delete that directory, or choose another --out"
            )
        identities[key] = identity
    runs = [
        RunEntry(
            panel=job.panel,
            variant=job.variant,
            seed=job.seed,
            metric=job.metric,
            target=job.target,
            directory=job.directory.as_posix(),
        )
        for job in jobs
    ]
    manifest = Manifest(format_version=FORMAT_VERSION, summary=summary, runs=runs, identities=identities)
    write_file_atomically(output_directory / MANIFEST, manifest.model_dump_json(indent=1).encode())


def _find_difference(
    stored: dict[str, Any], current: dict[str, Any], job: Job, directory: Path
) -> str | None:
    """Describe how the `stored` identity differs from the `current` one, or return None."""
    settings = None
    # Validating again gives a field that is newer than the runs its default.
    with contextlib.suppress(ValueError):
        settings = type(job.settings).model_validate(stored.get("settings")).model_dump(mode="json")
    if stored | {"settings": settings, "files": current["files"]} != current:
        return "other settings"
    for hashes in [stored["files"]] if "files" in stored else _hash_run_copies(directory):
        for field, file_hash in hashes.items():
            if current["files"].get(field) != file_hash:
                return f"another version of the file in {field}"
    return None


def _hash_run_copies(variant_directory: Path) -> list[dict[str, str]]:
    """Hash the input files that each run stores, for an identity that has no "files"."""
    hashes = []
    for record_path in variant_directory.glob(f"*/{RECORD_FILE}"):
        run = RunDirectory.open(record_path.parent)
        table = resolve_file_paths(run.record.settings, run.path)
        reject_xacro(table, run.path)
        hashes.append(hash_files(table))
    return hashes
