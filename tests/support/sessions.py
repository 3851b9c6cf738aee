"""pytest sessions of their own, for the tests of the plugin."""

import subprocess
import sys

PYTEST = [sys.executable, "-P", "-m", "pytest", "-v", "-p", "no:hypothesispytest"]


def session(folder, *arguments, **options):
    done = subprocess.run(
        [*PYTEST, *arguments], cwd=folder, capture_output=True, text=True, timeout=300, **options
    )
    assert "INTERNALERROR" not in done.stdout + done.stderr
    return done


def verdicts(report):
    return {(c["target"], c["attack"]): (c["verdict"], c["evidence"]) for c in report["cases"]}
