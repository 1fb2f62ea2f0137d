"""The business-card exchange of a parallel job, under any launcher.

import modex

with modex.init() as job:
    cards = job.allgather(b"my address")
    print(job.rank, job.size, bytes(cards[0]))
"""

import os

from modex._core import CARD_MAX, KEY_MAX, VERSION
from modex._errors import (
    BadStateError,
    CorruptError,
    DeniedError,
    Error,
    ExistsError,
    InvalidError,
    LauncherFailedError,
    MismatchError,
    NoLauncherError,
    NoMemoryError,
    NotFoundError,
    NotHereError,
    PeerLostError,
    SystemCallError,
    TimedOutError,
    TooBigError,
    UnsupportedError,
    WaitInterruptedError,
)
from modex._job import Job, init, release_launcher
from modex._rounds import Cards, Round

__version__ = VERSION
__all__ = [
    "CARD_MAX",
    "KEY_MAX",
    "BadStateError",
    "Cards",
    "CorruptError",
    "DeniedError",
    "Error",
    "ExistsError",
    "InvalidError",
    "Job",
    "LauncherFailedError",
    "MismatchError",
    "NoLauncherError",
    "NoMemoryError",
    "NotFoundError",
    "NotHereError",
    "PeerLostError",
    "Round",
    "SystemCallError",
    "TimedOutError",
    "TooBigError",
    "UnsupportedError",
    "WaitInterruptedError",
    "get_include",
    "get_library_dir",
    "init",
    "release_launcher",
]


def get_include() -> str:
    """The folder of modex.h, for building C code against this package's library."""
    return os.path.join(os.path.dirname(__file__), "include")


def get_library_dir() -> str:
    """The folder of libmodex.so.1. Link with `-l:libmodex.so.1`."""
    return os.path.join(os.path.dirname(__file__), "lib")
