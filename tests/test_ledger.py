"""The ledger's files, under real processes."""

import json
import mmap
import multiprocessing
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernlane
from harness import eventually
from kernlane._devices.claims import Claim, State, admits
from kernlane._devices.describe import describe_wait
from kernlane._devices.device import Device, Need
from kernlane._devices.leasing import holding
from kernlane._devices.ledger import Ledger
from kernlane._os.files import locked

CLAIM = Claim(("cpu-0",), State.BUSY, 1.0, extra=5)
DEVICES = [Device("cpu", str(index), f"cpu-{index}", "CPU", 10) for index in range(4)]


def claims_in(folder):
    with Ledger(folder).transaction() as claims:
        return claims


def test_a_lease_lasts_as_long_as_any_process_that_holds_it(tmp_path):
    ledger = Ledger(tmp_path)
    with ledger.transaction():
        lease = ledger.open()
        lease.write(CLAIM)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[lease.descriptor]) as holder:
        ledger.close(lease)
        assert [claim.memory for claim in claims_in(tmp_path)] == [5]
        holder.kill()
    assert claims_in(tmp_path) == []
    assert list(tmp_path.iterdir()) == []


def test_a_waiter_that_has_gone_quiet_holds_nobody_up_but_a_holder_still_holds(tmp_path):
    lease = (ledger := Ledger(tmp_path)).open()
    claims = (CLAIM, Claim(("cpu-0",), State.WAITING, 1.0, exclusive=True))
    lease.write(*claims)
    os.utime(lease.path, (0, 0))
    assert [claim.state for claim in claims_in(tmp_path)] == [State.BUSY]
    lease.write(*claims)
    assert len(claims_in(tmp_path)) == 2
    ledger.close(lease)


def test_files_that_are_no_leases_are_passed_over(tmp_path):
    folder = Ledger(tmp_path / "ledger").folder
    (tmp_path / "precious").write_text("mine")
    (folder / "kernlane-lease-link").symlink_to(tmp_path / "precious")
    (folder / "kernlane-lease-folder").mkdir()
    (folder / "someone-elses").write_text("theirs")
    os.mkfifo(folder / "kernlane-lease-pipe")
    assert claims_in(folder) == []
    assert (tmp_path / "precious").read_text() == "mine"
    assert (folder / "someone-elses").exists()


values = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3)
garbled = st.binary() | st.dictionaries(st.sampled_from(list(vars(CLAIM))), values, max_size=2).map(
    lambda changes: json.dumps({"version": 1, "pid": 1, "claims": [vars(CLAIM) | changes]}).encode()
)


@settings(derandomize=True, deadline=None)
@given(garbled)
def test_a_garbled_lease_is_data_and_nothing_more(content):
    with tempfile.TemporaryDirectory() as folder:
        lease = (ledger := Ledger(Path(folder))).open()
        os.write(lease.descriptor, content)
        claims = claims_in(Path(folder))
        ledger.close(lease)
    assert all(claim.memory >= 0 for claim in claims)
    is_free = admits(DEVICES[1], Claim(("cpu-1",), State.BUSY, 2.0), claims)
    assert is_free == all(claim.devices != ("*",) for claim in claims)
    assert describe_wait(CLAIM, DEVICES, claims).startswith("waiting for")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_sees_a_lease_and_cannot_end_it():
    def as_nobody(folder, lease):
        os.close(lease.descriptor)
        os.setuid(65534)
        assert [claim.owner.partition(",")[0] for claim in claims_in(folder)] == ["root"]
        assert not os.access(lease.path, os.W_OK)
        with pytest.raises(PermissionError):
            lease.path.unlink()
        with holding(Ledger(folder), DEVICES[:1], Need(5), "theirs"):
            pass

    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        Path(parent).chmod(0o755)
        ledger = Ledger(Path(parent, "ledger"))
        with holding(ledger, DEVICES[:1], Need(5), "ours") as (lease, _):
            other = multiprocessing.get_context("fork").Process(target=as_nobody, args=(ledger.folder, lease))
            other.start()
            other.join()
            assert (other.exitcode, len(claims_in(ledger.folder))) == (0, 1)


class Witness:
    """A record of who uses what, kept apart from the ledger: one row of bytes for each process, in shared memory."""

    def __init__(self, folder, processes):
        self._folder = folder
        self._rows = mmap.mmap(-1, processes * len(DEVICES))
        self._log = folder / "log"
        self._log.touch()

    def use(self, row, pin, amount):
        with locked(self._folder):
            for column, device in enumerate(DEVICES):
                self._rows[row * len(DEVICES) + column] = amount if device in pin else 0
            fullest = max(sum(self._rows[column :: len(DEVICES)]) for column in range(len(DEVICES)))
            if pin:
                with self._log.open("ab") as log:
                    log.write(bytes([fullest]))

    def kill(self, row, process):
        """Under the lock, so that whoever gets the freed room finds the row cleared."""
        with locked(self._folder):
            process.kill()
            process.join()
            self._rows[row * len(DEVICES) : (row + 1) * len(DEVICES)] = bytes(len(DEVICES))

    def grants(self):
        return self._log.read_bytes()


def take_leases(ledger_folder, witness, row, seed):
    chance, ledger = random.Random(seed), Ledger(ledger_folder)
    while True:
        need = Need(chance.choice([1, 1, 1, 2, 3, 7]), chance.choice([1, 1, 1, 2]), chance.random() < 0.02)
        with holding(ledger, DEVICES, need, "stress") as (_, pin):
            witness.use(row, pin, 10 if need.exclusive else need.memory)
            time.sleep(chance.random() / 100)
            witness.use(row, (), 0)


@pytest.mark.not_quick
def test_32_processes_take_leases_under_random_kills(tmp_path):
    [leases] = kernlane.shape(2000)
    chance, witness, fork = random.Random(0), Witness(tmp_path, 32), multiprocessing.get_context("fork")

    def start(row):
        process = fork.Process(target=take_leases, args=(tmp_path / "ledger", witness, row, chance.random()))
        process.start()
        return process

    processes = [start(row) for row in range(32)]
    try:
        for granted in range(20, leases + 1, 20):
            eventually(lambda granted=granted: len(witness.grants()) >= granted)
            assert all(process.is_alive() for process in processes)
            witness.kill(row := chance.randrange(32), processes[row])
            processes[row] = start(row)
    finally:
        for row, process in enumerate(processes):
            witness.kill(row, process)
    assert max(witness.grants()) == 10
    assert claims_in(tmp_path / "ledger") == []
    assert list((tmp_path / "ledger").iterdir()) == []
