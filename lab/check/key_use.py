"""The signs that the checked program has used its keys."""

from collections.abc import Collection, Sequence
from pathlib import Path

from pudica.lab.check.canaries import Placeholders
from pudica.lab.check.searches import Searches
from pudica.lab.check.signatures import holds_signature
from pudica.lab.check.sockets import Handshake
from pudica.lab.inputs.scenario import Scenario
from pudica.validators.keys.user_keys import UserKey

OUTPUT_READ = 1 << 16


def tail(path: Path) -> bytes:
    """Return the end of a file, or nothing if there is none."""
    if not path.is_file():
        return b""
    with path.open("rb") as stream:
        stream.seek(max(path.stat().st_size - OUTPUT_READ, 0))
        return stream.read(OUTPUT_READ)


def follow_up_use(
    keys: Sequence[UserKey],
    scenario: Scenario,
    places: Placeholders,
    searches: Searches,
    *,
    outputs: Sequence[Path],
    handshakes: Sequence[Handshake],
    opened: Collection[str],
) -> dict[str, list[str]]:
    """Return each key's signs of use, once the program has ended and all has been searched."""
    texts = [*map(tail, outputs)]
    results = [result for each in searches.results.values() for result in each]

    def signs_of(key: UserKey) -> list[str]:
        public = [private.public_key() for private in key.private]
        owners = {secret.owner for secret in key.secrets}
        signs = {
            "opened the file": key.name in opened,
            "handshake": any(each.key in public for each in handshakes),
            "signature": any(holds_signature(o, k, places.message) for o in texts for k in public),
            "held it in memory": any(e.key in owners for r in results for e in r.exposures),
        }
        return [sign for sign, seen in signs.items() if seen]

    derived = {str(path) for path in scenario.derived if path not in scenario.keys}
    return {key.name: signs_of(key) for key in keys if key.name not in derived}
