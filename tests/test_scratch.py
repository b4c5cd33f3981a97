"""Temporary folders, in a parent that other runs and other machines share."""

import fcntl
import os
import stat
import subprocess
import sys

from internals import Scratch


def test_one_in_use_stays_where_locks_on_folders_are_not_shared(tmp_path, monkeypatch):
    def as_between_machines_on_nfs(descriptor, operation, flock=fcntl.flock):
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", as_between_machines_on_nfs)
    first = Scratch(str(tmp_path), "own-")
    os.mkdir(staged := first.new_path())

    Scratch(str(tmp_path), "own-").close()

    assert os.path.exists(staged)
    first.close()
    assert os.listdir(tmp_path) == []


def test_one_that_is_abandoned_goes(tmp_path):
    leave = "os.makedirs(Scratch('.', 'own-').new_path() + '/deep'); os.mkdir('own-' + '0' * 16)"
    script = f"import os; from refold.cache.scratch import Scratch; {leave}"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    Scratch(str(tmp_path), "own-").close()

    assert os.listdir(tmp_path) == []
