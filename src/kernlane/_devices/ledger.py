"""The host-wide ledger: a folder with one file for each lease, which counts for as long as it is ``flock``ed.

There is no daemon. The kernel drops a lock when its last holder dies, so a dead run's claims free themselves.
Other users write here too, so what is read is only ever data: no link is followed, and no pid is signalled.
"""

import fcntl
import json
import math
import os
import pwd
import signal
import stat
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from kernlane._devices.claims import Claim, State
from kernlane._model.errors import UsageError
from kernlane._os.files import locked, try_lock

VERSION = 1
POLL_SECONDS = 0.05

# The owner of a sticky folder may delete anyone's file in it, so this has to be one that root owns.
_DEFAULT_FOLDER = "/dev/shm"
_PREFIX = "kernlane-lease-"
_LARGEST_ENTRY = 2**20
_LONGEST_LABEL = 200
_STALE_SECONDS = 10.0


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
            yield [claim for name in names if name.startswith(_PREFIX) for claim in _read(self.folder / name)]

    def claims_of(self, path: Path) -> list[Claim]:
        """Those of one lease, if it is of this ledger and still lives."""
        with self._locked():
            return _read(path) if path.parent == self.folder and path.name.startswith(_PREFIX) else []

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Ctrl-Z waits until the lock is let go, or it would stop every run on the host."""
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
        try:
            with locked(self.folder):
                yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def open(self) -> Lease:
        lease = Lease(self.folder / f"{_PREFIX}{uuid.uuid4().hex}")
        self._own.add(lease.path.name)
        return lease

    def close(self, lease: Lease) -> None:
        """Let go of a lease. If another process still has it open, it goes on counting."""
        self._own.discard(lease.path.name)
        os.close(lease.descriptor)
        _read(lease.path)


def _read(path: Path) -> list[Claim]:
    """The claims in a live lease. A dead one is cleared away, and a file that is no lease is passed over."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return []
    try:
        if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            return []
        if not try_lock(descriptor, fcntl.LOCK_SH):
            claims = _parse(os.read(descriptor, min(status.st_size, _LARGEST_ENTRY)), status.st_uid)
            return [claim for claim in claims if not claim.queued or time.time() - status.st_mtime < _STALE_SECONDS]
        with suppress(FileNotFoundError, PermissionError):  # Only its owner may delete it.
            path.unlink()
        return []
    finally:
        os.close(descriptor)


def _parse(content: bytes, uid: int) -> list[Claim]:
    """Fields that a later release adds are passed over, so that different releases can share a host."""
    try:
        data = json.loads(content)
        owner = f"{_user_name(uid)}, pid {int(data['pid'])}"
        return [_parse_claim(entry, owner) for entry in data["claims"]]
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return []


def _parse_claim(entry: object, owner: str) -> Claim:
    match entry:
        case {
            "devices": list(devices),
            "state": str(state),
            "since": float(since),
            "resident": int(resident),
            "extra": int(extra),
            "exclusive": bool(exclusive),
            "capability": str() | None as capability,
            "parks": bool(parks),
            "label": str(label),
            "foreign": list(foreign),
        } if all(type(size) is int and 0 <= size < 2**60 for size in (resident, extra, *foreign)) and math.isfinite(
            since
        ):
            claim = Claim(tuple(map(str, devices)), State(state), since, resident, extra, exclusive, capability, parks)
            return replace(claim, label=label[:_LONGEST_LABEL], owner=owner, foreign=tuple(foreign))
    raise ValueError("not a claim")


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # A user of another container.
        return f"user {uid}"
