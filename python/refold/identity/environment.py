"""Which environment variables count towards a command's identity."""

import contextlib
import copy
import fnmatch
import os
import re
from collections.abc import Callable, Iterable

from refold._core import digest
from refold.errors import RefoldError
from refold.options import Tracing

# It lists the secrets that tasks get even where others can read what they are sent.
SEND = "REFOLD_SEND_ENV"

# It gets the variables that a job names, and gives those that its tasks are not sent.
Withhold = Callable[[set[str]], list[str]]

# `docs/reuse.md` lists these, and a test holds it to this list. A `*` may only end a name.
VOLATILE = """
    _ PWD OLDPWD SHLVL PS1 PS2 PROMPT_COMMAND HISTFILE HISTSIZE HISTCONTROL HOSTNAME TMPDIR
    COLUMNS LINES TERM TERM_* COLORTERM LS_COLORS WINDOW WINDOWID DISPLAY STY TMUX TMUX_*
    ITERM_* KITTY_* VSCODE_* WT_SESSION GNOME_TERMINAL_* GPG_TTY SSH_* XDG_SESSION_*
    XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID
    MAKEFLAGS MAKELEVEL MFLAGS MAKE_TERM* PYTEST_CURRENT_TEST REFOLD_*
    CI CI_* GITHUB_* RUNNER_* ACTIONS_* GITLAB_* BUILDKITE* CIRCLE_* TRAVIS_* JENKINS_*
    BUILD_ID BUILD_NUMBER BUILD_TAG BUILD_URL BUILD_DISPLAY_NAME BUILD_BUILDID BUILD_BUILDNUMBER
    EXECUTOR_NUMBER NODE_NAME WORKSPACE WORKSPACE_TMP SLURM_JOB_ID SLURM_JOBID
    JPY_* JUPYTER_SERVER_* PYTEST_XDIST_*
""".split()  # noqa: SIM905
_NAMES = {name for name in VOLATILE if not name.endswith("*")}
_PREFIXES = tuple(name[:-1] for name in VOLATILE if name.endswith("*"))

# These only say where files are, and tracing sees those files. So their parts under the working
# folder count as relative, and a checkout with its own environment can move.
_SEARCH_PATHS = {"PATH", "PYTHONPATH", "VIRTUAL_ENV", "LD_LIBRARY_PATH"}


# A word such as WINDOW is a variable's name only where code would spell one: `$WINDOW`, `"WINDOW"`,
# `env.WINDOW`. One with an underscore may be anywhere.
_NAME = re.compile(rb"""(?<=[$"'{.%])[A-Z][A-Z0-9_]*\b|\b[A-Z][A-Z0-9]*_[A-Z0-9_]*\b""")
# A larger file is taken for data, and is not searched for the names of variables.
_LARGEST_CODE = 4 << 20


class Environment:
    """The variables that count for one run's identities."""

    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing
        # Values may be secrets, so they are not kept.
        self.hashes = {
            name: digest(os.fsencode(name), os.fsencode(_portable(name, value)))[:12].hex()
            for name, value in os.environ.items()
            if counts(name, tracing)
        }
        self._withheld: set[str] = set()

    def as_sent(
        self, names: set[str], settings: object, scripts: Iterable[str], withhold: Withhold
    ) -> "Environment":
        """As a job's tasks will see it, if they get only the secrets that the job names."""
        named = names.union(self._tracing.only_env, named_in(ascii(settings).encode()))
        if not (withheld := withhold(named.union(*map(named_in_file, scripts)))):
            return self
        sent = copy.copy(self)
        sent._withheld = {*withheld}
        # What was computed without a secret must not serve a run that has it.
        sent.hashes = self.hashes | {n: f"withheld {self.hashes.get(n, '')}" for n in withheld}
        return sent

    def require_sent(self, names: set[str], path: str) -> None:
        """`names` are in a file that a task has turned out to use."""
        for name in sorted(names & self._withheld):
            if not (self._tracing.only_env or _is_ignored(name, self._tracing)):
                raise RefoldError(
                    f"{path} names {name}, which a cluster without TLS does not get.\n"
                    f"Name it in {SEND} to send it, or with --ignore-env to do without."
                )

    def volatile_among(self, names: Iterable[str]) -> set[str]:
        """Those that count only since a job names them. The user's options have the last word."""
        if self._tracing.only_env:
            return set()
        return {n for n in names if is_volatile(n) and not _is_ignored(n, self._tracing)}


def named_in(source: bytes) -> set[str]:
    """The words in code or in an argument that could be the names of variables."""
    return {name.decode() for name in _NAME.findall(source)}


def named_in_file(path: str) -> set[str]:
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_CODE:
            with open(path, "rb") as file:
                # A jar's text is packed.
                return set() if (data := file.read()).startswith(b"PK\x03\x04") else named_in(data)
    return set()


def is_volatile(name: str) -> bool:
    return name in _NAMES or name.startswith(_PREFIXES)


def state_of(name: str) -> str:
    """A hash of a variable's value. A name such as `GITHUB_` stands for all that start with it."""
    names = sorted(n for n in os.environ if n.startswith(name)) if name.endswith("_") else [name]
    values = (f"{one}={os.environ[one]}" for one in names if one in os.environ)
    return digest(*map(os.fsencode, values))[:12].hex()


def always_send(name: str) -> None:
    """From now on, as if the user had listed it."""
    if name not in (listed := os.environ.get(SEND, "")).split():
        os.environ[SEND] = f"{listed} {name}"


def counts(name: str, tracing: Tracing) -> bool:
    if tracing.only_env:
        return name in tracing.only_env
    return not (is_volatile(name) or _is_ignored(name, tracing))


def _is_ignored(name: str, tracing: Tracing) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in tracing.ignore_env)


def _portable(name: str, value: str) -> str:
    if name not in _SEARCH_PATHS:
        return value
    here = os.path.join(os.getcwd(), "")
    return ":".join(
        (part + "/").replace(here, "./", 1) if (part + "/").startswith(here) else part
        for part in value.split(":")
    )
