"""The pinned releases, and how today's values are held against theirs."""

import json
import math
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

RELEASES = sorted(Path(__file__).parent.glob("v*_*_*"))
JOBS = [job for release in RELEASES for job in sorted(release.glob("jobs/*"))]
EXPORTS = [export for release in RELEASES for export in sorted(release.glob("exports/*"))]


def name_of(folder):
    """Names a job or an export with its release, as in v0_3_0-plain."""
    return f"{folder.parents[1].name}-{folder.name}"


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def unpacked(release, folder):
    """Copies a release into ``folder`` and gives its jobs/. Each job has its output/, and each export its export/."""
    shutil.copytree(release, folder, dirs_exist_ok=True)
    for archive in [*folder.glob("jobs/*/output.zip"), *folder.glob("exports/*/export.zip")]:
        shutil.unpack_archive(archive, archive.with_suffix(""))
    return folder / "jobs"


def differences(found, pinned, *, may_grow=False, at=""):
    """Where ``found`` departs from ``pinned``. With ``may_grow``, a mapping may have gained keys."""
    if isinstance(pinned, dict) and isinstance(found, Mapping):
        lines = [f"{at}/{key} is gone" for key in pinned if key not in found]
        lines += [f"{at}/{key} is new" for key in found if key not in pinned and not may_grow]
        pairs = [(key, found[key], pinned[key]) for key in pinned if key in found]
    elif isinstance(pinned, list) and isinstance(found, list) and len(found) == len(pinned):
        lines, pairs = [], zip(range(len(found)), found, pinned, strict=True)
    else:
        return [] if _same(found, pinned) else [f"{at} was {pinned!r:.200}, and is {found!r:.200}"]
    return lines + [line for key, *pair in pairs for line in differences(*pair, may_grow=may_grow, at=f"{at}/{key}")]


def _same(found, pinned):
    if isinstance(pinned, float) and isinstance(found, int | float):
        return math.isclose(found, pinned, rel_tol=1e-6, abs_tol=1e-6)  # processors round float32 differently
    return found == pinned


def _is_under(line, keys):
    return not set(keys).isdisjoint(re.split(" (?:was|is) ", line)[0].split("/"))


def assert_same(found, pinned, *, may_grow=False, apart_from=(), apart_from_zeros=()):
    """``apart_from`` names keys, at any depth, whose values may differ. Under ``apart_from_zeros`` only a 0 may."""
    lines = [line for line in differences(found, pinned, may_grow=may_grow) if not _is_under(line, apart_from)]
    lines = [line for line in lines if not (_is_under(line, apart_from_zeros) and " was 0.0, " in line)]
    assert not lines, "\n".join([f"{len(lines)} differences from the release:", *lines[:30]])
