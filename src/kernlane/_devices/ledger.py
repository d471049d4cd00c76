"""The host-wide ledger: a folder with one file for each lease, which counts for as long as it is ``flock``ed.

There is no daemon. The kernel drops a lock when its last holder dies, so a dead run's claims free themselves.
Other users write here too, so what is read is only ever data: no link is followed, and no pid is signalled.
A live lease that can't be understood counts as held, since a newer release may have written it.
"""

import fcntl
import json
import math
import os
import reprlib
import signal
import stat
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from kernlane._devices.claims import EVERY_DEVICE, LEASE_PREFIX, Claim, State
from kernlane._model.errors import MissingError, UsageError
from kernlane._os.files import locked_on_this_host, try_lock
from kernlane._os.log import log_once
from kernlane._os.machine import user_name

VERSION = 1
POLL_SECONDS = 0.05

# The owner of a sticky folder may delete anyone's file in it, so this has to be one that root owns.
_DEFAULT_FOLDER = "/dev/shm"
_LARGEST_ENTRY = 2**20
_LONGEST_LABEL = 200
_STALE_SECONDS = 10.0
_STORED_STATES = {state.value for state in State} - {State.UNKNOWN.value}


class Lease:
    """One file of the ledger. It lasts until every process that has `descriptor` has closed it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        os.fchmod(self.descriptor, 0o644)  # Whatever the umask, other users have to read it.
        self._claims: Sequence[Claim] = ()

    def write(self, *claims: Claim) -> None:
        """A waiter must keep writing, or be passed over: it may have been stopped, as by Ctrl-Z."""
        if claims != self._claims:
            entries = [{**vars(claim), "label": claim.label[:_LONGEST_LABEL]} for claim in claims]
            content = json.dumps({"version": VERSION, "pid": os.getpid(), "claims": entries}).encode()
            with _usable(self.path.parent):
                os.pwrite(self.descriptor, content, 0)
                os.ftruncate(self.descriptor, len(content))
            self._claims = claims
        elif any(claim.queued for claim in claims):
            os.utime(self.descriptor)


class Ledger:
    """Leases are opened and written inside a `transaction`, so that no two runs count the same room."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or Path(os.environ.get("KERNLANE_LOCK_DIR") or _DEFAULT_FOLDER).absolute()
        self._own: set[str] = set()
        try:
            if not self.folder.is_dir():
                self.folder.mkdir(parents=True, exist_ok=True)
                self.folder.chmod(0o1777)
            if not os.access(self.folder, os.R_OK | os.W_OK | os.X_OK):
                raise PermissionError("permission denied")
        except OSError as error:
            raise UsageError(
                f"the ledger {self.folder} can't be used: {error}. "
                "Set KERNLANE_LOCK_DIR to a folder that every user of these devices can write."
            ) from error

    @contextmanager
    def transaction(self) -> Iterator[list[Claim]]:
        """Lock the ledger, and give the live claims of everyone else."""
        with self._locked():
            names = set(os.listdir(self.folder)) - self._own  # noqa: PTH208
            claims = [claim for name in names if name.startswith(LEASE_PREFIX) for claim in _read(self.folder / name)]
            for claim in claims:
                if claim.state is State.UNKNOWN:
                    log_once(f"counted as held: {claim.label}")
            yield claims

    def claims_of(self, path: Path) -> list[Claim]:
        """Those of one lease, if it is of this ledger and still lives."""
        with self._locked():
            return _read(path) if path.parent == self.folder and path.name.startswith(LEASE_PREFIX) else []

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Ctrl-Z waits until the lock is let go, or it would stop every run on the host."""
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
        try:
            with ExitStack() as holding:
                with _usable(self.folder):
                    holding.enter_context(locked_on_this_host(self.folder))
                yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def open(self) -> Lease:
        with _usable(self.folder):
            lease = Lease(self.folder / f"{LEASE_PREFIX}{uuid.uuid4().hex}")
        self._own.add(lease.path.name)
        return lease

    def close(self, lease: Lease) -> None:
        """Let go of a lease. If another process still has it open, it goes on counting."""
        self._own.discard(lease.path.name)
        os.close(lease.descriptor)
        _read(lease.path)


@contextmanager
def _usable(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MissingError(
            f"no lease can be written in {folder}: {error.strerror}. "
            "See to that, or set KERNLANE_LOCK_DIR to a folder that every user of these devices can write."
        ) from error


def _read(path: Path) -> list[Claim]:
    """The claims in a live lease. A dead lease is cleared away, and a link, folder or pipe is no lease."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return []
    if not stat.S_ISREG(status.st_mode):
        return []
    try:
        content = _content_if_live(path)
    except OSError as error:  # Nor can its lock be tested, so it has to count as live.
        return [_unknown(path, status, None, f"it can't be read: {error.strerror}")] if status.st_size else []
    claims = _parse(content, path, status) if content else []  # A lease is empty until its first claim.
    return [claim for claim in claims if not claim.queued or time.time() - status.st_mtime < _STALE_SECONDS]


def _content_if_live(path: Path) -> bytes | None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    try:
        if not try_lock(descriptor, fcntl.LOCK_SH):
            return os.read(descriptor, min(os.fstat(descriptor).st_size, _LARGEST_ENTRY))
        with suppress(FileNotFoundError, PermissionError):  # Only its owner may delete it.
            path.unlink()
        return None
    finally:
        os.close(descriptor)


def _parse(content: bytes, path: Path, status: os.stat_result) -> list[Claim]:
    """Fields that a later release adds are passed over, so that different releases can share a host."""
    try:
        lease = json.loads(content)
        entries = lease["claims"]
    except (ValueError, LookupError, TypeError, RecursionError):
        entries = None
    if not isinstance(entries, list):
        return [_unknown(path, status, None, "it is damaged, or in a newer format")]
    pid = f", pid {lease['pid']}" if type(lease.get("pid")) is int else ""
    claims = []
    for entry in entries:
        try:
            claim = _parse_claim(entry, lease.get("version"))
        except ValueError as error:
            claim = _unknown(path, status, entry, str(error))
        claims.append(replace(claim, owner=user_name(status.st_uid) + pid))
    return claims


def _parse_claim(entry: object, version: object) -> Claim:
    if version != VERSION:
        raise ValueError(f"it has version {reprlib.repr(version)}, and this release reads version {VERSION}")
    match entry:
        case {"state": str(state)} if state not in _STORED_STATES:
            raise ValueError(f"it has the unknown state {reprlib.repr(state)}")
        case {
            "state": str(state),
            "since": float(since),
            "resident": int(resident),
            "extra": int(extra),
            "exclusive": bool(exclusive),
            "capability": str() | None as capability,
            "parks": bool(parks),
            "label": str(label),
            "foreign": list(foreign),
        } if all(map(_is_size, (resident, extra, *foreign))) and math.isfinite(since):
            if (devices := _devices_in(entry)) is not None:
                claim = Claim(devices, State(state), since, resident, extra, exclusive, capability, parks)
                return replace(claim, label=label[:_LONGEST_LABEL], foreign=tuple(foreign))
    raise ValueError("it has a damaged claim")


def _unknown(path: Path, status: os.stat_result, entry: object, why: str) -> Claim:
    """Sole use of the devices that `entry` names, or of every device if that can't be read either."""
    devices = _devices_in(entry)
    return Claim(
        (EVERY_DEVICE,) if devices is None else devices,
        State.UNKNOWN,
        status.st_mtime,
        exclusive=True,
        label=f"the lease {path}, which can't be understood, as {why}",
        owner=user_name(status.st_uid),
    )


def _devices_in(entry: object) -> tuple[str, ...] | None:
    """Every version of a lease lists its devices' keys in this way, so that older releases can use the others."""
    match entry:
        case {"devices": list(keys)} if all(isinstance(key, str) for key in keys):
            return tuple(keys)
    return None


def _is_size(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**60
