"""Runs the command line in a process of its own, forked from one that has imported it and read the catalogue.

That saves each of several hundred commands a second or two.
"""

import multiprocessing.forkserver
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["warm_imports"])


def _main(arguments, environment, cwd, folder):
    from ortfuzz.fuzz.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(Path(folder, str(stream.fileno())), os.O_WRONLY | os.O_CREAT), stream.fileno())
    sys.argv = ["ortfuzz", *arguments]
    main()


def run_warm(arguments, cwd=None):
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        multiprocessing.forkserver.ensure_running()
    with tempfile.TemporaryDirectory() as folder:
        process = _context.Process(target=_main, args=(arguments, dict(os.environ), cwd or os.getcwd(), folder))
        process.start()
        process.join()
        return subprocess.CompletedProcess(
            arguments, process.exitcode, *(Path(folder, each).read_text() for each in "12")
        )
