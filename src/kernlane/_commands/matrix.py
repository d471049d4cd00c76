"""``kernlane matrix``: a GitHub Actions job for each session of the noxfile, or for each of its shards."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from kernlane._config.lanes import Lane, folder_name
from kernlane._config.variants import digest, version_of
from kernlane._model.errors import ExitCode, UsageError
from kernlane._util.text import suggest


def matrix(lanes: Sequence[Lane], tag: str | None) -> int:
    if not (chosen := [lane for lane in lanes if tag is None or tag in lane.tags]):
        known = {name for lane in lanes for name in lane.tags}
        raise UsageError(
            f"no session has the tag {tag!r}. {suggest(tag, known)}" if tag else "the noxfile has no session."
        )
    jobs = [_job(lane, index) for lane in chosen for index in range(1, lane.shards + 1)]
    ids = Counter(job["id"] for job in jobs)
    for job in (job for job in jobs if ids[job["id"]] > 1):  # An id names a job's caches, reports and artifact.
        job["id"] = f"{job['id']}-{digest(job['session'])}"
    print(json.dumps({"include": jobs}))
    return ExitCode.OK


def _job(lane: Lane, index: int) -> dict[str, object]:
    shard = (index, lane.shards) if lane.shards > 1 else None
    python = version_of(lane.variant.python or "")
    return {
        "id": re.sub(r"[^\w.-]", "-", folder_name(lane.name + lane.suffix, shard)),
        "session": lane.session,
        "lane": lane.args is not None,
        "shard": "{}/{}".format(*shard) if shard else "",
        "runs_on": lane.runs_on,
        **({"python": python} if python else {}),
    }
