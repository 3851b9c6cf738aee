"""Preloaded into a Dask worker. It logs each job, and has the fault that FAULT names.

Jobs on a dump whose name starts with "held" wait for the file "go". "poison" kills the worker.
"""

import os
import signal
import time
from pathlib import Path

from pudica.lab.scan.fleet import jobs, worker
from pudica.validators.search import scanner

FAULT = os.environ.get("FAULT")


def note(event):
    with open("events", "a") as log:
        print(os.getpid(), event, file=log)


def watched(run):
    def watched_run(job, search, share):
        name = job.file.paths[0].name if hasattr(job, "file") else "-"
        if name.startswith("poison") and getattr(job, "own", range(1)).start == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        note(f"started {type(job).__name__} {name}")
        try:
            while name.startswith("held") and not Path("go").exists():
                if FAULT != "stuck":
                    share.check()
                time.sleep(0.02)
            if name.startswith("raising"):
                raise ValueError([secret.value.hex() for secret in search._index.secrets])
            answer = run(job, search, share)
        except BaseException as error:
            note(f"raised {type(error).__name__}")
            raise
        note(f"finished {type(job).__name__} {name}")
        return answer

    return watched_run


def replaying(work):
    answers = []

    def replay(*arguments):
        answers.append(work(*arguments))
        return answers[0]

    return replay


def dask_setup(_worker):
    for kind in (jobs.FileJob, jobs.RangeJob, jobs.ParcelJob):
        kind.run = watched(kind.run)
    if FAULT == "version":
        worker.CODE = "0.0.1+other"
    if FAULT == "blind":
        scanner.search_blocks = lambda work, _threads: [each for each in work if False]
    if FAULT == "replay":
        worker.work = replaying(worker.work)
