"""The memory available to this process."""

import os
import resource
from pathlib import Path

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def get_memory_limit() -> int:
    """In bytes: the minimum of the physical memory, the container's limit and the address-space limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    texts = (path.read_text().strip() for path in map(Path, _CGROUP_LIMITS) if path.is_file())
    limits += [int(text) for text in texts if text.isdigit()]
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    return min(limits if address_space == resource.RLIM_INFINITY else [*limits, address_space])
