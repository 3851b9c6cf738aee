"""Programs from `pudica cc` compute what clang's do, and keep their keys out of memory."""

import hmac
import os
import random
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from pudica.lab.check import checker
from pudica.lab.inputs.scenario import Scenario
from pudica.targets.host.machine import probe_features, this_machine
from pudica.targets.model.transaction import ModelSettings
from support.regions import LEVELS, NEEDS_CLANG, cc, clang, run
from support.tools import PUDICA, TESTS, report_of, without_protection_keys

pytestmark = NEEDS_CLANG

EXAMPLES = TESTS.parent / "examples" / "peapods"
PLACEHOLDERS = {"hmac": "{aes}", "rsa": "{rsa.der}", "bearssl": "{p256.der}"}
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
MESSAGE = b"a short message"


def make(out, compiler, level):
    command = ["make", "-C", EXAMPLES, f"CC={compiler}", f"OUT={out}", f"CFLAGS={level}"]
    subprocess.run(command, check=True, env=os.environ | {"PATH": PATH})
    return out


@pytest.fixture(scope="module")
def plain(build_folder):
    return make(build_folder / "examples-clang", "clang", "-O2")


@pytest.fixture(scope="module", params=LEVELS)
def protected(request, build_folder):
    compiler = shlex.join([*PUDICA, "cc"])
    return make(build_folder / f"examples{request.param}", compiler, request.param)


def key_and_verifier(name):
    if name == "hmac":
        key = os.urandom(32)
        return key, lambda mac: mac == hmac.digest(key, MESSAGE, "sha256")
    if name == "rsa":
        key = rsa.generate_private_key(65537, 2048)
        recover = key.public_key().recover_data_from_signature
        verifies = lambda s: recover(s, padding.PKCS1v15(), None) == MESSAGE  # noqa: E731
    else:
        key = ec.generate_private_key(ec.SECP256R1())
        verifies = lambda s: not key.public_key().verify(s, MESSAGE, ec.ECDSA(SHA256()))  # noqa: E731
    return key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()), verifies


@pytest.mark.parametrize("name", PLACEHOLDERS)
def test_an_example_gives_clangs_result_and_fits_the_cache(name, plain, protected, folder):
    key, verifies = key_and_verifier(name)
    (folder / "key").write_bytes(key)
    (folder / "message").write_bytes(MESSAGE)
    files = folder / "key", folder / "message"
    expected = run(plain / f"{name}-signer", *files)
    assert expected[0] == 0 and verifies(bytes.fromhex(expected[1]))
    settings = ModelSettings(abort_rate=0.1, track_writes=protected.name.endswith("-O2"))
    assert run(protected / f"{name}-signer", *files, settings=settings) == expected
    assert settings.commits >= 4


@pytest.mark.parametrize("name", PLACEHOLDERS)
def test_check_finds_the_key_under_clang(name, plain):
    report = report_of("check", "--", plain / f"{name}-signer", PLACEHOLDERS[name], "{message}")
    assert (report["verdict"], report["cases"][0]["evidence"]) == ("fail", "native")


@pytest.mark.parametrize("name", PLACEHOLDERS)
def test_check_finds_no_key_under_pudica_cc(name, protected):
    report = report_of("check", "--", protected / f"{name}-signer", PLACEHOLDERS[name], "{message}")
    (case,) = report["cases"]
    assert case["verdict"] == "pass"
    modelled = not this_machine().rtm
    assert ("unwiped-control" in case["controls"]) == modelled
    assert (case["evidence"] == "model") == (modelled or not this_machine().protection_keys)


def test_check_models_the_protection_keys_that_a_program_needs(protected, build_folder):
    argv = [protected / "hmac-signer", "{aes}", "{message}"]
    (case,) = report_of("check", "--", *argv, prefix=without_protection_keys(build_folder))["cases"]
    assert (case["verdict"], case["evidence"]) == ("pass", "model")
    assert case["details"]["protection_keys"] == "model"


def test_a_scenario_builds_and_checks_its_example():
    scenario, environment = EXAMPLES / "hmac.toml", os.environ | {"PATH": PATH}
    assert report_of("check", "--scenario", scenario, env=environment)["verdict"] == "pass"


def test_check_finds_the_key_without_the_wipe(folder):
    sources = [EXAMPLES / "bearssl_signer.c", EXAMPLES / "files.c", "-l:libbearssl.a"]
    assert cc("-O2", *sources, "-o", folder / "out", faults=["PUDICA_LAB_NO_WIPE"])
    assert report_of("check", "--", folder / "out", "{p256.der}", "{message}")["verdict"] == "fail"


@pytest.mark.skipif(this_machine().rtm, reason="this machine lacks a use for the model")
def test_a_model_pass_needs_its_control_to_leak(protected, monkeypatch):
    monkeypatch.setattr(checker, "native_file", lambda _: Path("/bin/true"))
    monkeypatch.setattr(os, "isatty", lambda _: True)
    scenario = Scenario([str(protected / "hmac-signer"), "{aes}", "{message}"])
    (case,) = checker.check_program(scenario).cases
    assert case.verdict == "inconclusive" and "did not leak" in case.reason


@pytest.mark.skipif(probe_features()["rtm"], reason="this machine lacks a CPU without RTM")
def test_without_rtm_or_the_model_a_program_does_not_start(protected):
    result = subprocess.run([protected / "hmac-signer"], capture_output=True, text=True)
    assert result.returncode == 2 and "never runs unprotected" in result.stderr


@pytest.fixture(scope="module", params=["-O0", "-O2 -D_FORTIFY_SOURCE=2 -fstack-protector-all"])
def regions(request, build_folder):
    out = build_folder / f"regions{request.param[:3]}"
    arguments = [*request.param.split(), "-Wall", "-Werror", TESTS / "programs" / "regions.c"]
    clang(*arguments, "-o", out.with_suffix(".clang"))
    assert cc(*arguments, "-o", out)
    return out


@pytest.mark.parametrize("use", ["control", "buffers", "library", "aimed-right"])
def test_regions_compute_what_clang_does(use, regions):
    expected = run(regions.with_suffix(".clang"), use)
    assert expected[0] == 0 and expected[1]
    assert run(regions, use) == expected


def test_threads_take_turns_and_a_child_keeps_the_key(regions):
    assert run(regions, "threads") == (0, "30\n25\n")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        ("altered", "changed outside a region"),
        ("altered-edge", "changed outside a region"),
        ("overlap", "overlaps another"),
        ("oversized", "more than 16368 bytes"),
        ("assertion", "keeps aborting"),
        ("aimed-at-marked", "a pointer does not lead"),
        ("aimed-at-listed", "a pointer does not lead"),
        ("aimed-past-listed", "a pointer does not lead"),
        ("aimed-at-open", "a pointer does not lead"),
    ],
)
def test_a_misuse_stops_the_program(misuse, message, regions):
    code, output = run(regions, misuse)
    assert code == 2 and message in output and "regions.c:" in output


def random_function(choose, name):
    """Public locals of each kind that the pass moves, under random jumps, splits and ends."""

    def value():
        return choose.choice(["a", "b", "c", "n", "*p", "t[n & 3]", "s.x", "s.y", "7u"])

    def statements(depth, inside):
        return " ".join(statement(depth, inside) for _ in range(choose.randint(1, 4)))

    def statement(depth, inside):
        target = choose.choice(["a", "b", "c", "*p", "t[b & 3]", "s.x"])
        simple = [
            f"{target} = {value()} * 3 + {value()};",
            f"{target} = {value()} & 1 ? {value()} : {value()} && {value()};",
            f"bump(&{target});",
            f"p = &{choose.choice(['a', 't[1]', 's.y'])};",
            f"s = (struct s){{{value()}, {value()}}};",
            f"hash = hash * 31 + {value()};" if inside else f'printf("%u ", {value()});',
        ]
        if not depth or choose.random() < 0.5:
            return choose.choice(simple + ["PEAPODS_TEM();"] * 2 * inside)
        body = statements(depth - 1, inside)
        return choose.choice(
            [
                f"if ({value()} & 2) {{ {body} }} else {{ {statements(depth - 1, inside)} }}",
                f"for (unsigned i = 0; i < 2; i++) {{ {body} if (({value()} + i) & 1) break; }}",
                f"if (!({value()} & 7)) {{ {'PEAPODS_END();' * inside} return {value()}; }}"
                if inside
                else f"PEAPODS_START(0); {statements(depth, True)} PEAPODS_END();",
            ]
        )

    regions = (
        f"{statements(1, False)} PEAPODS_START(0); {statements(3, True)} PEAPODS_END();"
        for _ in range(2)
    )
    return (
        f"unsigned {name}(unsigned n) {{ unsigned a = 1, b = n, c = 3, t[4] = {{0}}, *p = &c;\n"
        f"struct s s = {{n, 2}}; {' '.join(regions)} return {value()}; }}\n"
    )


@pytest.mark.parametrize("level", LEVELS)
def test_random_control_flow(level, folder):
    choose, names = random.Random(level), [f"f{i}" for i in range(40)]
    calls = "".join(f'printf("%u\\n", {name}(n));' for name in names)
    (source := folder / "random.c").write_text(
        "#include <peapods.h>\n#include <stdio.h>\nstruct s { unsigned x, y; };\n"
        "PEAPODS_SECRET unsigned hash; void bump(unsigned *x) { *x += 5; }\n"
        + "".join(random_function(choose, name) for name in names)
        + f"int main(void) {{ for (unsigned n = 0; n < 9; n++) {{ {calls} }}\n"
        'PEAPODS_START(0); unsigned h = hash; PEAPODS_END(); printf("%u", h); }'
    )
    clang("-w", source, "-o", folder / "plain")
    # Without transactions, for speed: the code that the pass makes is the same.
    assert cc("-w", level, source, "-o", folder / "out", faults=["PUDICA_LAB_NO_TSX"])
    assert run(folder / "out") == run(folder / "plain")
