"""A user with pthreads programs."""

import subprocess
import textwrap

from benchmarks.harness import ROOT
from benchmarks.programs import build
from project import with_report
from shell import Shell

_TOP = """
#define _GNU_SOURCE
#include "{}/examples/threads/common.h"
#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>

/* A few milliseconds of work that depends on `seed`. */
static inline uint64_t churn(uint64_t seed) {{
    for (int n = 0; n < 2000000; n++) seed = (seed ^ seed >> 29) * 1099511628211 + n;
    return seed;
}}
static struct share shares[MOST_THREADS];
#define ME (((struct share *)argument)->number)
#define RUN(count, work) share_out(count, count, shares, work)
"""


class Threads(Shell):
    """A shell with a C compiler. The examples are compiled once, into `built`."""

    def __init__(self, root, built):
        super().__init__(root)
        self.built = built

    def compile(self, source, *flags, name="program.c"):
        """Gives the command."""
        self.write(name, _TOP.format(ROOT) * name.endswith(".c") + textwrap.dedent(source))
        build(self / name, (self / name).with_suffix(""), *flags)
        return f"./{(self / name).stem}"

    def exec(self, *command, flags=(), status=0, **more):
        self._report.unlink(missing_ok=True)
        own = "exec", "--report", self._report, *flags
        run = self.refold(*own, "--", *command, status=status, **more)
        return with_report(run, self._report) if self._report.exists() else run

    def same(self, *command, stdin=b"", flags=(), **variables):
        """Runs it natively and under refold, and requires the same output and status."""
        environment = self.environment | variables
        native = subprocess.run(
            command, cwd=self.folder, env=environment, input=stdin, capture_output=True
        )
        run = self.exec(*command, flags=flags, status=native.returncode, stdin=stdin, **variables)
        assert run.output == native.stdout, run.errors
        return run
