"""A live lease that this release can't understand counts as held."""

import json
import multiprocessing
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from harness import eventually
from kernlane._commands.status import status
from kernlane._config.settings import Project
from kernlane._devices.claims import Claim, State, admits, claim_for, share_key
from kernlane._devices.device import Device, Need
from kernlane._devices.leasing import VARIABLE, enclosing_devices, leased_environment
from kernlane._devices.ledger import Ledger
from kernlane._model.errors import UsageError

DEVICES = [Device("cpu", str(index), f"cpu-{index}", "CPU", 10) for index in range(2)]
CLAIM = vars(Claim(("cpu-0",), State.BUSY, 1.0, extra=5))


def stored(*claims, version=1):
    return json.dumps({"version": version, "pid": 4711, "claims": claims}).encode()


@pytest.fixture
def lease(tmp_path):
    """A live lease, with nothing in it yet. The `project` fixture has the same ledger."""
    ledger = Ledger(tmp_path / "ledger")
    yield (lease := ledger.open())
    ledger.close(lease)


def admitting(folder, need=Need(1), devices=DEVICES):  # noqa: B008
    """The ids of the devices that would grant `need` now."""
    with Ledger(folder).transaction() as claims:
        return [device.id for device in devices if admits(device, claim_for((device,), need, 2.0), claims)]


CONTENTS = {
    "just opened": (b"", ["0", "1"]),
    "emptied": (stored(), ["0", "1"]),
    "emptied by a newer release": (stored(version=2), ["0", "1"]),
    "with a new field": (stored(CLAIM | {"host_memory": 7}), ["0", "1"]),
    "newer, on no device": (stored({"devices": []}, version=2), ["0", "1"]),
    "newer version": (stored(CLAIM, version=2), ["1"]),
    "new state": (stored(CLAIM | {"state": "draining"}), ["1"]),
    "new state beside a known one": (stored(CLAIM | {"devices": ["cpu-1"], "state": "draining"}, CLAIM), ["0"]),
    "negative size": (stored(CLAIM | {"extra": -1}), ["1"]),
    "devices that are no keys": (stored(CLAIM | {"devices": [0]}), []),
    "newer, with no list of claims": (b'{"version": 2, "holds": {"cpu-0": 5}}', []),
    "cut short": (stored(CLAIM)[:-9], []),
    "not text": (b"\xff\x00\xfe", []),
}


@pytest.mark.parametrize(("content", "free"), CONTENTS.values(), ids=CONTENTS)
def test_what_a_live_lease_leaves_free(lease, content, free):
    os.write(lease.descriptor, content)
    assert admitting(lease.path.parent) == free
    assert admitting(lease.path.parent, Need(deferred=True)) == free


def test_a_dead_lease_holds_nothing_whatever_is_in_it(tmp_path):
    (tmp_path / "kernlane-lease-dead").write_text("damaged")
    assert admitting(tmp_path) == ["0", "1"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("content", "free"), [(stored(CLAIM), []), (b"", ["0", "1"])], ids=["written", "empty"])
def test_a_lease_that_may_not_be_read(content, free):
    def look(folder):
        if os.geteuid() == 0:  # Root may read anything.
            os.setuid(65534)
        assert admitting(folder) == free

    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        Path(parent).chmod(0o755)
        lease = (ledger := Ledger(Path(parent, "ledger"))).open()
        os.write(lease.descriptor, content)
        lease.path.chmod(0)
        reader = multiprocessing.get_context("fork").Process(target=look, args=[ledger.folder])
        reader.start()
        reader.join()
        ledger.close(lease)
    assert reader.exitcode == 0


def test_a_run_inside_another_lease_is_not_held_up(lease):
    os.write(lease.descriptor, b"damaged")
    shares = [replace(device, key=share_key(device.key, "kernlane-lease-outer")) for device in DEVICES]
    assert admitting(lease.path.parent, devices=shares) == ["0", "1"]


def test_a_run_inside_the_unknown_lease_is_refused(lease):
    os.write(lease.descriptor, stored(CLAIM, version=2))
    with pytest.raises(UsageError, match=f"inside the lease {lease.path}.*version 2.*Use one release"):
        enclosing_devices("cpu", Ledger(lease.path.parent), leased_environment(lease, (DEVICES[0],)))


def test_a_newer_release_may_tell_more_of_a_leased_device(lease):
    os.write(lease.descriptor, stored(CLAIM))
    described = json.dumps([[str(lease.path), [vars(DEVICES[0]) | {"vendor": "new"}]]])
    assert [device.memory for device in enclosing_devices("cpu", Ledger(lease.path.parent), {VARIABLE: described})] == [
        5
    ]


def test_status_names_the_file_and_the_fix(lease, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KERNLANE_LOCK_DIR", str(lease.path.parent))
    os.write(lease.descriptor, stored(CLAIM | {"state": "draining"}))
    status(Project(tmp_path), "cpu:2x10GiB")
    first, holder, second, fix, _ = capsys.readouterr().out.splitlines()
    assert (first, second) == ("cpu:0 (CPU, 10 GiB): all held", "cpu:1 (CPU, 10 GiB): free")
    assert f"{lease.path}, which can't be understood, as it has the unknown state 'draining'" in holder
    assert "pid 4711" in holder
    assert "Upgrade Kernlane" in fix


def test_a_run_waits_for_it_and_says_why(project, lease):
    os.write(lease.descriptor, b"damaged")
    project.write(test_a="import signal_box\ndef test_a(): assert signal_box.told('freed')")
    started = project.start("run")
    eventually(lambda: "delete the file" in started.output or started.process.poll() is not None)
    project.tell("freed")
    lease.path.unlink()
    started.finish().expect(0, f"the lease {lease.path}, which can't be understood", "1 passed")
