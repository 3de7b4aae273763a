"""Keep results as JSON, with the machine that gave them."""

import json
import math
import os
import platform
from datetime import date
from importlib import metadata
from pathlib import Path
from typing import Any

import pyfh
from pyfh.errors import InputError
from pyfh.io import atomic_write
from r_compare import bridge

FORMAT = 1
_LIBRARIES = ("numpy", "scipy", "pandas", "arviz-stats", "emcee", "numba", "pymc", "nutpie")


def machine() -> dict[str, Any]:
    """The hardware and the versions in use."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}
    # Backwards, since it is the first on the path that gets imported.
    on_path = reversed(list(metadata.distributions()))
    installed = {found.name.lower(): found.version for found in on_path}
    return {
        "date": date.today().isoformat(),
        "processor": facts.get("model name", platform.processor()),
        "instructions": [name for name in ("avx2", "avx512f") if name in facts.get("flags", "")],
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {
            "pyfh": pyfh.__version__,
            "Python": platform.python_version(),
            **{name: installed[name] for name in (*_LIBRARIES, "samplics") if name in installed},
            **bridge.versions(),
        },
    }


def save(path: Path, content: dict[str, Any]) -> None:
    """Write strict JSON, in which a number that is not finite is null."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(_finite({"format": FORMAT, **content})), encoding="utf-8")


def load(path: Path) -> dict[str, Any] | None:
    """What ``save`` wrote, or None if it has not."""
    if not path.exists():
        return None
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        content = None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} is not a result that this release can read. Run it again.")
    return content


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
