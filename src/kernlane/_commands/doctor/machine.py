"""The driver, the devices, the ledger, the CPUs, and whether workers can be forked."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernlane._commands.doctor.finding import Failed, Finding, Level, call
from kernlane._config.settings import Project
from kernlane._devices.backends import VENDORS, backend_of
from kernlane._devices.backends.backend import AbsentError, Choice
from kernlane._devices.device import Device
from kernlane._devices.discovery import find_devices
from kernlane._devices.ledger import Ledger
from kernlane._model.errors import KernlaneError, MissingError, UsageError
from kernlane._model.units import format_bytes
from kernlane._os import host
from kernlane._os.processes import leave, python_command
from kernlane._runner.controller.max_workers import default_workers
from kernlane._runner.template.inheritance import Inheritance
from kernlane._runner.template.preload import preload
from kernlane._util.text import plural

_SIGNS_OF_A_CONTAINER = ("/.dockerenv", "/run/.containerenv")


def ledger() -> tuple[Ledger | None, Finding]:
    try:
        with (opened := Ledger()).transaction() as claims:
            opened.close(opened.open())
    except (KernlaneError, OSError) as error:
        fix = "Set KERNLANE_LOCK_DIR to a folder on a local file system that every user of these devices can write."
        return None, Finding("ledger", str(error).partition(". Set")[0], Level.PROBLEM, fix)
    return opened, Finding("ledger", f"{opened.folder}, with {plural(len(claims), 'claim')}")


def devices(
    project: Project, spec: str, opened: Ledger, *, wants_a_gpu: bool
) -> tuple[Sequence[Device], list[Finding]]:
    try:
        found = find_devices(spec, project.settings.devices, opened, os.environ)
    except MissingError as error:
        return (), [Finding("devices", *_split(error, Level.PROBLEM))]
    findings = [*_driver(spec, found, wants_a_gpu), *map(_health, found)]
    gpus = any(backend_of(device) in VENDORS for device in found)
    if gpus and "KERNLANE_LOCK_DIR" not in os.environ and any(Path(sign).exists() for sign in _SIGNS_OF_A_CONTAINER):
        fix = "If others use these GPUs, start it with --ipc=host, or mount a shared folder as KERNLANE_LOCK_DIR."
        findings.append(Finding("ledger", "in a container, /dev/shm may be its own", Level.WARNING, fix))
    return found, findings


def _driver(spec: str, found: Sequence[Device], wants_a_gpu: bool) -> Iterator[Finding]:
    if found and (driver := backend_of(found[0]).describe_driver()):
        yield Finding("driver", driver)
    elif spec == "auto":
        for vendor in VENDORS:
            try:
                vendor.discover(Choice(vendor.kind, os.environ))
            except MissingError as error:
                if wants_a_gpu or not isinstance(error, AbsentError):
                    yield Finding("driver", *_split(error, Level.WARNING))


def _health(device: Device) -> Finding:
    backend = backend_of(device)
    if problem := backend.why_broken(device):
        text = f"{device} fails every fresh process: {problem}"
        return Finding("devices", text, Level.PROBLEM, backend.fix_when_broken)
    return Finding("devices", f"{device} {device.arch}".rstrip())


def _split(error: KernlaneError, level: Level) -> tuple[str, Level, str]:
    """Such an error's last sentence is its fix."""
    cause, _, fix = str(error).rpartition(". ")
    return (cause, level, fix) if cause else (fix, level, "Choose other devices with --devices.")


def cpus(found: Sequence[Device]) -> Iterator[Finding]:
    count, memory = host.cpu_count(), host.memory_available()
    workers = default_workers(found, count, memory, os.environ)
    share = f"{count} of the host's {os.cpu_count()}, and {format_bytes(memory)} of memory"
    yield Finding("CPUs", f"{share}, which feed {plural(workers, 'worker')}")
    for name in host.THREAD_VARIABLES:
        if (value := os.environ.get(name, "")).isdigit() and int(value) > count:
            text = f"{name}={value} is more threads than there are CPUs to run them"
            yield Finding("CPUs", text, Level.WARNING, "Unset it, and Kernlane shares the CPUs out.")


def fork_safety(project: Project) -> Iterator[Finding]:
    """Each module is imported in a fresh process, as a template would."""
    for name in project.settings.preload or ():
        try:
            answer = call(*python_command(__name__, name), cwd=project.root).rpartition("\n")[2]
        except Failed as failure:
            answer = f"importing it ended the process: {str(failure).splitlines()[-1]}"
        if answer == "missing":
            fix = "Install it, or correct tool.kernlane.preload. A module that the build provides is not seen here."
            yield Finding("forking", f"there is no module {name}", Level.WARNING, fix)
        elif answer:
            fix = "Leave it out of tool.kernlane.preload, or make its import lazy. Until then each worker imports it."
            yield Finding("forking", f"{name} can't be preloaded: {answer}", Level.WARNING, fix)
        else:
            yield Finding("forking", f"{name} is safe to preload")


def main(name: str) -> None:
    """The answer is the last line, and has no newline: a module may print as it is imported."""
    sys.path += [str(Path.cwd() / "src"), str(Path.cwd())]
    inheritance = Inheritance(VENDORS)
    try:
        answer = preload(name) or inheritance.why_unforkable("importing it") or ""
    except UsageError:
        answer = "missing"
    print(f"\n{answer}", end="")
    leave(0)  # A thread that it started would hold up an ordinary exit.
