"""An exception for each status of libmodex."""


class Error(Exception):
    """Any failure of modex. Its text names the cause and the cure."""

    status: int = -1
    """The number of `modex_status_t`."""


class NotFoundError(Error, LookupError):
    """Nothing was published under that key."""

    status = 1


class NotHereError(Error, LookupError):
    """The card was put for another host only."""

    status = 2


class InvalidError(Error, ValueError):
    """A bad argument or environment variable."""

    status = 3


class BadStateError(Error, RuntimeError):
    """Not now: a round is open, the job is closed, or this process is a rank's child."""

    status = 4


class TooBigError(Error, ValueError):
    """Past a stated limit."""

    status = 5


class NoMemoryError(Error, MemoryError):
    """Memory or address space ran out."""

    status = 6


class SystemCallError(Error, OSError):
    """The system refused something else, such as a descriptor."""

    status = 7


class NoLauncherError(Error):
    """This is one of several tasks, but its launcher cannot be used."""

    status = 8


class LauncherFailedError(Error):
    """The launcher refused a request or went away."""

    status = 9


class CorruptError(Error):
    """Received bytes were damaged or malformed."""

    status = 10


class TimedOutError(Error, TimeoutError):
    """Some rank did not arrive in time."""

    status = 11


class PeerLostError(Error, ConnectionError):
    """A rank, or this host's hub, ended or left too early."""

    status = 12


class MismatchError(Error):
    """Ranks were in different rounds."""

    status = 13


class DeniedError(Error, PermissionError):
    """The wrong user, token or secret."""

    status = 14


class UnsupportedError(Error):
    """Not offered by this launcher, build or version."""

    status = 15


class ExistsError(Error):
    """That name, key or rank is taken."""

    status = 16


class WaitInterruptedError(Error):
    """Another thread left the job during this wait. Ctrl-C raises KeyboardInterrupt instead."""

    status = 17


_BY_STATUS = {kind.status: kind for kind in Error.__subclasses__()}
for _kind in (Error, *_BY_STATUS.values()):
    _kind.__module__ = "modex"


def from_status(status: int, message: str) -> Error:
    """A status of a later library gives a plain Error."""
    error = _BY_STATUS.get(status, Error)(message)
    error.status = status
    return error
