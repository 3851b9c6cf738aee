"""Checks of the programs that have a life: the lockbox and the TLS server."""

from unittest.mock import patch

from pudica.lab.check.life import sockets
from pudica.lab.verdicts.policy import Allowance, Policy
from support.checks import cases_of
from support.tools import program


def lockbox(build_folder):
    return program(build_folder, "lockbox", "-Wl,-z,now")


def order(box, word):
    return f"{box} ask {{dir}}/socket {word}"


def served(box, *status, **options):
    """Return the cases of the lockbox as a server."""
    return cases_of(box, "serve", "{aes}", "{dir}/socket", *status, **options)


def tls_cases(build_folder, *arguments, **options):
    """Return the cases of the TLS server, which is allowed its own key."""
    server = program(build_folder, "tls_server", "-lssl", "-lcrypto")
    own_key = Allowance(secret=["p", "q", "d", "dp", "dq", "qinv", "key"])
    options = {"policy": Policy([own_key]), "handshake": True, "session_secrets": True} | options
    with patch.object(sockets, "HANDSHAKES", 2):  # each signature lengthens the search
        return cases_of(server, "{cert}", "{rsa}", "{port}", *arguments, **options)


def verdicts(cases):
    return {moment: str(case.verdict) for moment, case in cases.items()}


def session_parts(case):
    parts = (each.part for each in case.exposures if each.secret == "session")
    return {part.removeprefix("a TLS ") for part in parts}
