"""Every seeded defect is caught, for the right reason."""

import subprocess

import pytest

from pudica.targets.defects import all_defects
from support.tools import assert_refused, pudica, report_of

pytestmark = pytest.mark.needs("aesni")

# The kinds of problem, and a word of the finding.
EXPECTED = {
    "no-wipe": ("copy, dependence", "workspace"),
    "short-wipe": ("dependence", "workspace"),
    "optimised-wipe": ("copy, dependence", "stack"),
    "dirty-registers": ("dependence", "register XMM"),
    "early-master-key": ("copy, dependence", "vault_open (service/vault.c:"),
    "fallback": ("copy, dependence, fallback", "all of p"),
    "plaintext-state": ("ciphertext", "pudica_split_save"),
    "public-sealing-key": ("ciphertext", "sealing key"),
    "error-skips-wipe": ("copy, dependence", "workspace"),
    "repeated-keystream": ("ciphertext", "nonce"),
    "crt-temporary": ("dependence", "depends on the RSA key: h"),
    "secret-branch": ("timing", "a branch depends"),
    "secret-address": ("timing", "an address depends"),
    "padding-oracle": ("timing", "requests/oaep.c"),
    "system-call": ("abort", "getrandom"),
    "nine-lines": ("abort", "counters"),
}


def rows_of(report):
    return {row.pop("defect"): row for row in map(dict, report["tables"][0]["rows"])}


def test_sweep_catches_every_defect():
    assert set(EXPECTED) == set(all_defects())
    report = report_of("defects run", "--attack", "sweep", timeout=1200)
    assert report["verdict"] == "pass", report["reason"]
    rows, notes = rows_of(report), dict(note.split(", ", 1) for note in report["notes"])
    assert rows.pop("none") == {"sweep": "-"}
    for name, (problems, word) in EXPECTED.items():
        # With some keys, a leftover also happens to hold key bytes.
        assert rows[name]["sweep"] in (problems, f"copy, {problems}"), name
        assert word in notes[name]
    assert {"sweep": "dependence"} in rows.values()


def test_a_search_for_key_bytes_misses_what_only_the_comparison_finds():
    report = report_of("defects run", "crt-temporary", "early-master-key", "--attack", "core-dump")
    assert (report["verdict"], report["reason"][:30]) == ("fail", "no attack caught crt-temporary")
    assert rows_of(report)["crt-temporary"] == {"core-dump": "-"}
    if not report["machine"]["rtm"]:
        assert rows_of(report)["early-master-key"] == {"core-dump": "copy"}


def test_the_optimiser_is_what_breaks_the_wipe(folder):
    tree = folder / "a tree"
    assert pudica("defects", "checkout", "optimised-wipe", tree).returncode == 0
    assert report_of("defects try", tree)["verdict"] == "fail"
    step = tree / "core" / "step.c"
    step.write_text(step.read_text().replace("__builtin_memset(", "fill_bytes("))
    report = report_of("defects try", tree)
    assert report["verdict"] == "pass", report["cases"][0]["reason"]
    step.write_text(step.read_text() + "this is no C")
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
            "    w->adx =",
            'uint32_t m = 0x1f80 | (w->secret[0] >> 8 & 0x603f); __asm__("ldmxcsr %0" : : "m"(m));',
            "register MXCSR",
        ),
        (
            "service/backend_core.c",
            "    uint64_t outcome = pudica_transact(",
            "extern void *pudica_vault; volatile size_t n = 16;"
            "memcpy((void *)(job->key->sealed + 1808), pudica_vault, n);",
            "depends on the master key: keyring.keys[0].key.sealed",
        ),
    ],
    ids=["in a tag", "in MXCSR", "behind the wrapped key"],
)
def test_a_secret_cannot_hide(folder, file, before, added, found):
    tree = folder / "tree"
    pudica("defects", "checkout", "padding-oracle", tree)  # which the sweep would reach later
    (tree / file).write_text((tree / file).read_text().replace(before, added + before, 1))
    assert found in report_of("defects try", tree)["cases"][0]["reason"]


@pytest.mark.parametrize("name", EXPECTED)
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
    assert len(pudica("defects", "list").stdout.splitlines()) == len(EXPECTED)
