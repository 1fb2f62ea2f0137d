"""Keeps a worker of multiprocessing, such as a data loader's, from taking its parent's rank."""

import os
import sys

from modex._errors import BadStateError

_RANK_VARIABLES = (
    *(b"MODEX_RANK", b"PMI_RANK", b"PMI_ID", b"PMIX_RANK"),
    *(b"RANK", b"SLURM_PROCID", b"PALS_RANKID"),
)


def _started_with(pid: int) -> dict[bytes, bytes]:
    with open(f"/proc/{pid}/environ", "rb") as file:
        return dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))


def refuse_a_worker() -> None:
    """A worker with a rank of its own passes: torch's elastic_launch starts ranks that way."""
    multiprocessing = sys.modules.get("multiprocessing")
    parent = multiprocessing.parent_process() if multiprocessing else None
    ours = {name: os.environb[name] for name in _RANK_VARIABLES if name in os.environb}
    if parent is None or not ours:
        return
    try:
        inherited = ours.items() <= _started_with(parent.pid).items()
    except OSError:
        return
    if inherited:
        raise BadStateError(
            f"this is a child of a rank (process {parent.pid}), and cannot take its place; "
            'modex.init(backend="none") runs it alone'
        )
