"""How the checked program has used its keys: the signs of that, and what it left behind."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pudica.lab.check.canaries import Placeholders
from pudica.lab.check.life.shell import earlier_signature, proof_output, step_output
from pudica.lab.check.life.sockets import Handshake
from pudica.lab.check.searches import Searches
from pudica.lab.check.signing.signatures import holds_signature
from pudica.lab.check.signing.spotting import Candidate, candidates
from pudica.lab.check.signing.working_values import WorkingValues, can_sign
from pudica.lab.inputs.scenario import Scenario
from pudica.validators.keys.user_keys import UserKey
from pudica.validators.search.for_users import owned_keys

OUTPUT_READ, OUTPUT_SEARCHED = 1 << 16, 4 << 20
MAX_INPUTS, MAX_INPUT_SIZE, MAX_ARGUMENTS = 16, 16 << 20, 8
WHILE_CONNECTED = ("before", "during")  # the moments at which a session may have its secrets


def tail(path: Path, size: int = OUTPUT_READ) -> bytes:
    """Return the end of a file, or nothing if there is none."""
    if not path.is_file():
        return b""
    with path.open("rb") as stream:
        stream.seek(max(path.stat().st_size - size, 0))
        return stream.read(size)


def _inputs(scenario: Scenario, places: Placeholders) -> list[bytes]:
    """Return what the program may have signed or decrypted: the files that commands name."""
    commands = "\n".join([scenario.load, *(step.run for step in scenario.steps), scenario.proof])
    words = [*scenario.command[1:], *re.split(r"[\s;|&<>()'\"@]+", commands)]
    # A shell's script names files too, and so does --option=FILE.
    words += [part for word in words for part in re.split(r"[\s;|&<>()'\"=]+", word)]
    inputs = [places.message] if any("{message}" in text for text in scenario.texts()) else []
    paths = [scenario.folder / places.fill(word) for word in words if word]
    paths += [Path(places.fill("{dir}"), name) for name in scenario.files]
    keys = {*places.key_files, places.signature, places.output, *scenario.keys, *scenario.derived}
    for path in dict.fromkeys([*paths, Path("/dev/stdin")]):
        with suppress(OSError):
            if path not in keys and path.is_file() and 0 < path.stat().st_size <= MAX_INPUT_SIZE:
                inputs.append(tail(path, MAX_INPUT_SIZE))
        if len(inputs) >= MAX_INPUTS:
            break
    return [*dict.fromkeys(inputs)]


def _arguments(scenario: Scenario, places: Placeholders) -> list[bytes]:
    """Return the program's last arguments that may be a message; hex ones also decoded."""
    words = (re.sub(r"^--?[\w-]+(=|$)", "", places.fill(word)) for word in scenario.command[1:])
    texts = [word for word in words if word and not os.path.lexists(scenario.folder / word)]
    messages = []
    for text in texts[-MAX_ARGUMENTS:]:
        messages.append(os.fsencode(text))
        with suppress(ValueError):
            messages.append(bytes.fromhex(text.removeprefix("0x")))
    return messages


def _later_outputs(scenario: Scenario, places: Placeholders) -> list[Path]:
    """Return the files in which the steps and the proof may have left signatures, latest first."""
    numbers = range(len(scenario.steps), 0, -1)
    of_steps = (file(places, n) for n in numbers for file in (step_output, earlier_signature))
    return [proof_output(places), *of_steps]


def _search_working_values(
    keys: Sequence[UserKey],
    inputs: Sequence[bytes],
    arguments: Sequence[bytes],
    searches: Searches,
    outputs: Sequence[Path],
    handshakes: Sequence[Handshake],
) -> None:
    """Search the captures again, for what making each signature that was seen left behind."""

    def spotted(texts: Iterable[bytes]) -> list[Candidate]:
        # Memory is most likely to hold the last, so they come first.
        found = (each for text in texts for each in candidates(text, [*inputs, *arguments]))
        return [*dict.fromkeys(found)][::-1]

    shown = spotted(tail(path, OUTPUT_SEARCHED) for path in reversed(outputs))
    written = spotted(searches.writings)
    traced = {}
    for private, owner in (each for key in keys for each in owned_keys(key)):
        values = traced[owner] = WorkingValues(private, owner)
        values.add_inputs(inputs)
        own = (each for each in handshakes if each.key == private.public_key())
        values.add((each.signature for each in own if each.signature), expected=True)
        values.add(shown, expected=True)
        values.add(written)
    counts = {owner: len(values.signatures) for owner, values in traced.items()}
    searches.details["operations_traced"] = counts
    everything = traced.values()
    searches.search_again(
        [secret for values in everything for each in values.signatures.values() for secret in each],
        [gap for values in everything for gap in values.gaps(everything)],
    )


def follow_up_use(
    keys: Sequence[UserKey],
    scenario: Scenario,
    places: Placeholders,
    searches: Searches,
    *,
    outputs: Sequence[Path],
    handshakes: Sequence[Handshake],
    opened: Collection[str],
    proof_succeeded: bool = False,
) -> dict[str, list[str]]:
    """Search for session secrets and signatures' working values. Return each key's signs of use.

    Call it once, when the program has ended and all that was captured has been added.
    """
    outputs = [*outputs, *_later_outputs(scenario, places)]
    if secrets := [secret for each in handshakes for secret in each.secrets]:
        searches.search_moments(secrets, {*searches.results} - {*WHILE_CONNECTED})
        searches.details["sessions_searched"] = sum(bool(each.secrets) for each in handshakes)
    if any(can_sign(private) for key in keys for private in key.private):
        inputs, arguments = _inputs(scenario, places), _arguments(scenario, places)
        _search_working_values(keys, inputs, arguments, searches, outputs, handshakes)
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
            "proof": proof_succeeded,
        }
        return [sign for sign, seen in signs.items() if seen]

    derived = {str(path) for path in scenario.derived if path not in scenario.keys}
    return {key.name: signs_of(key) for key in keys if key.name not in derived}
