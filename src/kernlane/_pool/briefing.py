"""What each new worker is told."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernlane._devices.leasing import leased_environment
from kernlane._devices.ledger import Lease
from kernlane._model.targets import Target
from kernlane._plan import Plan
from kernlane._pool.decisions import Start
from kernlane._pool.jobs import is_listing
from kernlane._pool.messages import Brief
from kernlane._standin.gpu import Gpu


class Briefing:
    def __init__(self, config: pytest.Config, plan: Plan, workers: int) -> None:
        self._config = config
        self._plan = plan
        self._workers = workers
        factory = getattr(config, "_tmp_path_factory", None)
        self._basetemp: Path = factory.getbasetemp() if factory else plan.scratch
        self.fatal_imports: dict[str, str] = {}

    def brief(self, start: Start, lease: Lease, *, ahead: bool) -> Brief:
        name, job = f"gw{start.worker}", start.first.job
        # Suites that are ready for xdist name their ports and databases after these.
        xdist = {"WORKER": name, "WORKER_COUNT": str(self._workers), "TESTRUNUID": self._plan.scratch.name}
        return Brief(
            name=name,
            env={f"PYTEST_XDIST_{key}": value for key, value in xdist.items()} | leased_environment(lease, start.pin),
            identity=self._identity(name),
            pin=start.pin,
            capability=job.need.capability,
            plan=self._plan_with(job.need.target, ahead).file if job.need.target else self._plan.file,
            basetemp=self._basetemp / name,
            stacks=self._plan.scratch / f"{name}.stacks",
            lists_tests=is_listing(job),
            only_file=job.file if self._plan.isolate != "none" and not is_listing(job) else None,
            ahead=ahead,
            fatal_imports=dict(self.fatal_imports),
        )

    def _plan_with(self, target: Target, ahead: bool) -> Plan:
        """Compiling ahead, the stand-in takes after the real GPU, since a kernel may be specialised on any of it."""
        gpu = Gpu.typical(target)
        if ahead:
            real = next(device for device in self._plan.devices if device.target == target)
            gpu = Gpu(target, real.model, real.memory, real.multiprocessors or gpu.multiprocessors)
        name = f"plan-{target}{'-ahead' if ahead else ''}"
        plan = replace(self._plan, devices=(), standin=gpu, ahead=ahead, name=name)
        if not plan.file.exists():
            plan.save()
        return plan

    def _identity(self, name: str) -> dict[str, object]:
        """What xdist calls ``workerinput``, with whatever a suite adds to it through xdist's hook."""
        identity = {"workerid": name, "workercount": self._workers, "testrunuid": self._plan.scratch.name}
        if hasattr(self._config.hook, "pytest_configure_node"):
            node = SimpleNamespace(workerinput=identity, config=self._config, gateway=SimpleNamespace(id=name))
            self._config.hook.pytest_configure_node(node=node)
        return identity
