"""Facts about the machine that a figure depends on."""

import os
import platform
import re
import resource
import tempfile
from pathlib import Path


def describe(scratch: Path) -> str:
    model = re.search(r"^model name\s*: (.+)", _read("/proc/cpuinfo"), re.MULTILINE)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory_gib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {cores} cores, {memory_gib:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}, file system {_file_system(scratch)}"
    )


def folder_on_disk() -> Path | None:
    """Somewhere for temporary files. A folder held in memory would make fsync free."""
    for folder in (Path(tempfile.gettempdir()), Path("/var/tmp")):
        if folder.is_dir() and _file_system(folder) not in ("tmpfs", "ramfs"):
            return folder
    return None


def allow_open_files(count: int) -> None:
    """Child processes inherit the limit, and each call in flight is a socket."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


def children(pid: int) -> list[int]:
    return [int(each) for each in _read(f"/proc/{pid}/task/{pid}/children").split()]


def _file_system(folder: Path) -> str:
    kinds = {Path(line.split()[1]): line.split()[2] for line in _read("/proc/mounts").splitlines()}
    folder = folder.resolve()
    return next((kinds[path] for path in (folder, *folder.parents) if path in kinds), "unknown")


def _read(path: str) -> str:
    return Path(path).read_text() if Path(path).exists() else ""
