import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event, current_thread, main_thread

from kernlane._os import host_locks
from kernlane._os.host_locks import HostLock, in_turn
from kernlane._tuning.cores import Cores

HOLDER = "import sys; from kernlane._os.host_locks import *; HostLock(sys.argv[1], 'a').try_to_take(); print(); input()"


def test_one_holder_at_a_time_and_no_file_is_left(tmp_path):
    count = [0]

    def add(_):
        with HostLock(str(tmp_path / "locks"), "a").held(patience=300):
            before = count[0]
            os.sched_yield()
            count[0] = before + 1

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(200)))
    assert (count, list((tmp_path / "locks").iterdir())) == ([200], [])


def test_a_holder_that_hangs_is_passed_and_one_that_is_killed_is_gone(tmp_path):
    lock = HostLock(str(tmp_path), "a")
    with subprocess.Popen([sys.executable, "-u", "-c", HOLDER, tmp_path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        for limits in ((0.01,), (300, 0.01)):
            with lock.held(*limits) as is_contended:
                assert is_contended
        assert not lock.try_to_take()
        holder.kill()
    with lock.held(300) as is_contended:
        assert not is_contended


def test_a_holder_that_comes_straight_back_lets_a_waiter_go_first(tmp_path, monkeypatch):
    turns, is_waiting, has_come_back = [], Event(), Event()

    def nap(_):
        """The waiter sleeps through the release, until the holder has had to wait too."""
        if current_thread() is main_thread():
            has_come_back.set()
        else:
            is_waiting.set()
            has_come_back.wait(300)

    def take_a_turn(name):
        with in_turn(str(tmp_path), "a", 300, 300) as is_crowded:
            turns.append((name, is_crowded))

    monkeypatch.setattr(host_locks, "sleep", nap)
    with ThreadPoolExecutor(1) as threads:
        with in_turn(str(tmp_path), "a", 300, 300) as is_crowded:
            threads.submit(take_a_turn, "waiter")
            is_waiting.wait(300)
        take_a_turn("holder")
        has_come_back.set()
    assert (is_crowded, turns) == (False, [("waiter", True), ("holder", True)])


def test_threads_compile_together_on_idle_cores_and_in_turn_on_busy_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})
    ours, theirs = Cores(str(tmp_path), 2), Cores(str(tmp_path), 2)
    together, entered = Barrier(2), Event()

    def compile_it(then):
        with ours.one():
            then()

    with ThreadPoolExecutor(2) as threads:
        assert len(list(threads.map(compile_it, [lambda: together.wait(300)] * 2))) == 2
        with theirs.one(), theirs.one(), ours.one():
            second = threads.submit(compile_it, entered.set)
            assert not entered.wait(0.3)
        second.result()
    assert entered.is_set()
