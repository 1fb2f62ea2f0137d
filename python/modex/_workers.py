"""Keeps a worker of multiprocessing, such as a data loader's, from taking its parent's rank."""

import os
import sys

from modex import _core
from modex._errors import BadStateError


def refuse_a_worker(backend: str | None) -> None:
    """A worker with a rank of its own passes: torch's elastic_launch starts ranks that way."""
    multiprocessing = sys.modules.get("multiprocessing")
    parent = multiprocessing.parent_process() if multiprocessing else None
    if parent is None or not _core.has_rank_of(parent.pid):
        return
    if (os.environ.get("MODEX_BACKEND") or backend) != "none":
        raise BadStateError(
            f"this is a child of a rank (process {parent.pid}), and cannot take its place; "
            'modex.init(backend="none") runs it alone'
        )
