"""Tells whether other bytes in a copy's place are that rerun's copy, as its own nonce would be."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from pudica.lab.check.explain.sightings import Sighting
from pudica.lab.check.key_use import follow_up_use
from pudica.lab.check.life.session import Session
from pudica.lab.check.runs import CheckInputs
from pudica.lab.check.searches import Searches
from pudica.validators.capture import MemoryCapture
from pudica.validators.findings import Finding

_MOMENT = "exit"  # at which every kind of secret counts
_SPACING = 1 << 32  # of the made-up addresses by which a finding leads back to its sighting


def _form(finding: Finding) -> tuple[str, ...]:
    return finding.key, finding.secret, finding.part, finding.encoding


def confirmed(sightings: Sequence[Sighting], inputs: CheckInputs, rerun: Session) -> list[Sighting]:
    """Return the sightings, without those whose other bytes are not the same kind of copy."""
    capture, places = MemoryCapture("rerun"), inputs.places
    for number, sighting in enumerate(sightings):
        if sighting.other_bytes:
            capture.add(bytes(16), "")
            capture.add(sighting.other_bytes, "", number * _SPACING)
    if not capture.size:
        return [*sightings]
    with tempfile.TemporaryDirectory(dir=inputs.folder) as folder:
        searches = Searches(
            inputs.keys, Path(folder), keep_cores=False, hold=inputs.scenario.session_secrets
        )
        searches.add(_MOMENT, capture)
        follow_up_use(
            inputs.keys,
            inputs.scenario,
            places,
            searches,
            outputs=(places.signature, places.output, rerun.load_output),
            handshakes=rerun.proven,
            opened=(),
        )
    alike = set()
    for finding in searches.results[_MOMENT][0].findings:
        if finding.address is not None:
            copy = sightings[number := finding.address // _SPACING].copy
            # All of it, so that the watched word is among the bytes that were found.
            if _form(finding) == _form(copy.finding) and finding.length >= len(copy.data):
                alike.add(number)
    return [each for at, each in enumerate(sightings) if at in alike or not each.other_bytes]
