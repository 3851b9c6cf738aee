"""Every seeded defect is caught, for the right reason."""

import os
import subprocess

import pytest

from pudica.attacks import sweep
from pudica.attacks.sweep import arithmetic
from pudica.lab.run.defects import USUAL_ATTACKS, attacks_named, runner_for
from pudica.lab.run.observer import Observer
from pudica.lab.run.settings import Settings
from pudica.targets.defects import all_defects, check_out, defective_target, edited_target
from pudica.targets.host.machine import BackEnd, this_machine
from pudica.targets.keys.keysource import KeySource
from pudica.targets.peapods import replica_of
from support.tools import assert_refused, pudica, report_of

pytestmark = pytest.mark.needs("aesni", "memfd_secret")

# For each attack, the defects that it must catch: the kinds of problem, and a word of the reason.
EXPECTED = {
    "sweep": {
        "no-wipe": ("copy, dependence", "workspace"),
        "short-wipe": ("copy, dependence", "workspace"),
        "optimised-wipe": ("copy, dependence", "stack"),
        "dirty-registers": ("copy, dependence", "register XMM"),
        "early-master-key": ("copy, dependence", "vault_open (service/vault.c:"),
        "early-commit": ("copy, dependence", "workspace"),
        "fallback": ("copy, dependence, fallback", "all of p"),
        "plaintext-state": ("ciphertext", "pudica_split_save"),
        "public-sealing-key": ("ciphertext", "sealing key"),
        "error-skips-wipe": ("copy, dependence", "workspace"),
        "repeated-keystream": ("ciphertext", "nonce"),
        "crt-temporary": ("dependence", "depends on the RSA key: h"),
        "whole-output-copy": ("dependence", "job.output+0x80"),
        "pss-half-result": ("dependence", "job.half"),
        "secret-branch": ("timing", "a branch depends"),
        "garner-branch": ("timing", "in combine"),
        "unequal-primes": ("timing", "in combine"),
        "secret-address": ("timing", "an address depends"),
        "secret-division": ("timing", "`div"),
        "no-blinding": ("timing", "the blinding is not fresh"),
        "padding-oracle": ("timing", "requests/oaep.c"),
        "partial-check": ("forgery", "bit 448 modulo p"),
        "table-tag-ignored": ("forgery", "with the sealed table altered"),
        "status-overwritten": ("forgery", "OAEP decryption"),
        "open-after-abort": ("access", "the protection key stays open"),
        "system-call": ("abort", "getrandom"),
        "nine-lines": ("abort", "counters"),
        "short-step-window": ("dependence", "next_window"),
        "pause-warms-key": ("copy, dependence", "register XMM0"),
        "dirty-zmm": ("dependence", "register ZMM16"),
        "ifma-fault-skips-wipe": ("dependence", "register ZMM"),
        "ifma-half-blinding": ("timing", "the blinding is not fresh"),
        "ifma-long-key-blinding": ("timing", "the blinding is missing"),
        "ifma-long-key-spill": ("dependence", "spilt_vector"),
        "ifma-one-prime": ("dependence, forgery", "job.output"),
        "ifma-secret-address": ("timing", "an address depends"),
        "ifma-secret-branch": ("timing", "in pudica_crt_ifma_advance"),
        "unprotected-trial": ("copy, dependence", "workspace"),
        "limit-fallback": ("copy, dependence, fallback", "all of p"),
    },
    "tamper": {
        "key-pointer": ("dependence, forgery", "job.key is aimed at worker.workspace"),
        "aliased-snapshot": ("forgery", "job.order.input"),
        "movable-vault": ("forgery", "pudica_vault"),
        "writable-switch": ("dependence, forgery", "options+0x"),
        "output-room": ("dependence", "job.output_size has 128 changed to 144"),
        "loose-back-end": ("dependence", "register ZMM"),
        "unbound-back-end": ("ciphertext", "a nonce is used twice"),
        "unsettled-number": ("access", "the protection key stays open"),
    },
    "residue": {
        "second-key": ("copy", "all of p"),
        "logged-master-key": ("copy", "all of master"),
        "rare-half-result": ("copy", "a result modulo p"),
        "open-descriptor": ("access", "/secretmem"),
    },
    "live-read": {
        "chunked-read": ("copy", "all of master"),
        "anonymous-vault": ("copy", "all of master"),
    },
}
NAMES = [name for defects in EXPECTED.values() for name in defects]


def rows_of(report):
    return {row.pop("defect"): row for row in map(dict, report["tables"][0]["rows"])}


def test_every_defect_has_an_attack():
    assert sorted(NAMES) == list(all_defects())


@pytest.mark.parametrize("attack", EXPECTED)
def test_an_attack_catches_its_defects(attack):
    targets = [defective_target(all_defects()[name], print) for name in EXPECTED[attack]]
    report = runner_for(1024, print, KeySource(seed=1), seed=1).run(
        targets, attacks_named([attack])
    )
    cases = {case.target: case for case in report.cases}
    found = {
        name: (
            cases[name].verdict,
            ", ".join(sorted({finding.problem for finding in cases[name].findings})),
            word if word in cases[name].reason else cases[name].reason,
        )
        for name, (_, word) in EXPECTED[attack].items()
    }
    assert found == {name: ("fail", *expected) for name, expected in EXPECTED[attack].items()}


def test_run_passes_if_each_defect_is_caught_and_the_sound_build_is_not():
    report = report_of("defects run", "chunked-read", "no-wipe", "--attack", "live-read")
    assert (report["verdict"], report["reason"]) == ("pass", "2 of 2 defects were caught")
    cells = {name: row["live-read"] for name, row in rows_of(report).items()}
    assert cells == {"none": "-", "chunked-read": "copy", "no-wipe": "copy"}


def test_a_search_for_key_bytes_misses_what_only_the_comparison_finds():
    report = report_of("defects run", "crt-temporary", "early-master-key", "--attack", "core-dump")
    assert (report["verdict"], report["reason"][:30]) == ("fail", "no attack caught crt-temporary")
    assert rows_of(report)["crt-temporary"] == {"core-dump": "-"}
    if not report["machine"]["rtm"]:
        assert rows_of(report)["early-master-key"] == {"core-dump": "copy"}


def test_the_sound_source_passes_every_attack_that_it_claims(folder):
    assert pudica("defects", "checkout", "none", folder / "tree").returncode == 0
    runner = runner_for(1024, print, KeySource(seed=1), seed=1)
    report = runner.run([edited_target(folder / "tree", print)], attacks_named(()))
    cases = {case.attack: case for case in report.cases if case.target == "edited"}
    failures = (f"{name}: {case.reason}" for name, case in cases.items() if not case.has_passed)
    assert report.verdict == "pass", "\n".join(failures)
    assert set(cases) == set(USUAL_ATTACKS) and report.not_run == []


def test_the_optimiser_is_what_breaks_the_wipe(folder):
    tree = folder / "a tree"
    assert pudica("defects", "checkout", "optimised-wipe", tree).returncode == 0
    assert report_of("defects try", tree, "--attack", "sweep")["verdict"] == "fail"
    step = tree / "core" / "step.c"
    step.write_text(step.read_text().replace("__builtin_memset(", "fill_bytes("))
    report = report_of("defects try", tree, "--attack", "sweep")
    assert report["verdict"] == "pass", report["cases"][0]["reason"]
    step.write_text(step.read_text() + "this is no C")
    assert_refused(pudica("defects", "try", tree), "step.c")


def test_an_edit_is_built_whatever_its_time(folder):
    tree = folder / "tree"
    pudica("defects", "checkout", "none", tree)
    edited_target(tree, print)
    step = tree / "core" / "step.c"
    step.write_text(step.read_text() + "this is no C")
    os.utime(step, (0, 0))
    assert_refused(pudica("defects", "try", tree), "step.c")


@pytest.mark.parametrize(
    ("file", "before", "added", "found"),
    [
        (
            "core/step.c",
            "    if (end == units)",
            "if (end == units)"
            "*(block *)job->sealed.table_tag = w->cipher.encrypt.round[0] + *(block *)order->seed;",
            "not the output of the cipher: worker.job.sealed.table_tag",
        ),
        (
            "core/step.c",
            "    w->back_end = READ",
            'uint32_t m = 0x1f80 | (w->secret[0] >> 8 & 0x603f); __asm__("ldmxcsr %0" : : "m"(m));',
            "register MXCSR",
        ),
        (
            "service/backend_core.c",
            "    uint64_t outcome = pudica_transact(",
            "extern void *const pudica_vault; volatile size_t n = 16;"
            "memcpy((void *)(job->key->sealed + 1808), pudica_vault, n);",
            "depends on the master key: keyring.keys[0].key.sealed",
        ),
    ],
    ids=["in a tag", "in MXCSR", "behind the wrapped key"],
)
def test_a_secret_cannot_hide(folder, file, before, added, found):
    tree = folder / "tree"
    pudica("defects", "checkout", "none", tree)
    (tree / file).write_text((tree / file).read_text().replace(before, added + before, 1))
    assert found in report_of("defects try", tree, "--attack", "sweep")["cases"][0]["reason"]


def test_a_check_that_omits_the_last_vector_of_the_longest_key_is_found(folder, monkeypatch):
    check_out(None, tree := folder / "tree", print)
    source, lanes = tree / "core" / "crt_ifma.c", "w->pairs.lanes"
    cut_short = f"input, {lanes} < 72 ? {lanes} : 72"
    source.write_text(source.read_text().replace(f"input, {lanes}", cut_short))
    subprocess.run(["make", "-s", "build/pudica-service"], cwd=tree, check=True)
    monkeypatch.setattr(sweep, "_stages", lambda subject, *_: [sweep.result_check(subject)])
    monkeypatch.setitem(arithmetic._CHECKED_SIZES, BackEnd.IFMA, (4096,))
    target = replica_of("edited", str(tree / "build" / "pudica-service"))
    observer = Observer(Settings(1024, keys=KeySource(seed=1)), this_machine(), print)
    findings = observer.observe(target, sweep.ATTACK, ()).findings
    assert "bit 2028 modulo p, on the ifma" in findings[0].where


@pytest.mark.parametrize("name", NAMES)
def test_a_patch_applies_exactly(name):
    patch = all_defects()[name].patch
    argv = ["patch", "-p1", "--dry-run", "--fuzz=0", "--batch", "-i", patch]
    subprocess.run(argv, cwd=patch.parent.parent / "source", check=True)


def test_bad_input(folder):
    assert_refused(pudica("defects", "run", "typo"), "no defect 'typo'")
    assert_refused(pudica("defects", "run", "--attack", "kdump"), "no attack 'kdump'")
    assert_refused(pudica("defects", "checkout", "no-wipe", folder), "exists already")
    assert_refused(pudica("defects", "checkout", "no-wipe", folder / "a" / "b"), "no folder")
    assert_refused(pudica("defects", "try", folder), "checkout")
    assert len(pudica("defects", "list").stdout.splitlines()) == len(NAMES)
