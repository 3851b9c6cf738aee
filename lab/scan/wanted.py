"""What a scan searches for."""

from pudica.lab.inputs.announcing import announce_fields
from pudica.lab.inputs.options import ScanOptions
from pudica.lab.inputs.sought import load_sought
from pudica.validators.errors import InputError
from pudica.validators.keys.user_keys import load_moduli
from pudica.validators.search.blocks import Detector
from pudica.validators.search.divisors import DivisorDetector
from pudica.validators.search.for_users import scanner_for
from pudica.validators.search.scanner import Scanner
from pudica.validators.search.unknown_aes import UnknownAesDetector


def build_scanner(options: ScanOptions) -> Scanner:
    """Read the keys and certificates that the options name, and prepare the search."""
    if not (options.keys or options.derived or options.certificates or options.find_aes):
        raise InputError("say what to search for, with --key, --cert or --find-aes")
    loaded = [*load_sought(options).values()]
    announce_fields(loaded, options.progress)
    detectors: list[Detector] = [
        DivisorDetector(n, str(path)) for path in options.certificates for n in load_moduli(path)
    ]
    if options.find_aes:
        detectors.append(UnknownAesDetector())
    scanner = scanner_for(loaded, detectors)
    scanner.is_thorough = options.require_complete
    return scanner
