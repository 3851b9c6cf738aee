"""`pudica check` with steps, session secrets, a proof and an expected status."""

import pytest

from support.checks import case_of, cases_of
from support.lives import lockbox, order, served, session_parts, tls_cases, verdicts
from support.tools import TESTS, assert_refused, pudica, report_of

pytestmark = pytest.mark.needs("ptrace")
REMOVAL = TESTS.parent / "examples" / "ssh-agent" / "removal.toml"


@pytest.fixture
def box(build_folder):
    return lockbox(build_folder)


def steps(box, *words):
    """Return a step that unlocks, and is allowed the key, and then one for each word."""
    unlock = {"name": "open", "run": order(box, "unlock"), "allow": [{"region": "heap"}]}
    return [unlock, *({"name": word, "run": order(box, word)} for word in words)]


def test_the_agent_forgets_a_removed_key():
    report = report_of("check", "--scenario", REMOVAL)
    cases = {case["attack"]: case for case in report["cases"]}
    assert [*cases] == ["before", "added", "signed", "removed", "crash", "exit"]
    assert report["verdict"] == "pass"
    assert cases["removed"]["details"]["signs_of_use"]["{ed25519}"][0] == "signature"


def test_a_locked_vault_passes(box):
    cases = served(box, steps=steps(box, "lock"))
    assert verdicts(cases) == dict.fromkeys(["before", "open", "lock", "crash", "exit"], "pass")
    assert (cases["open"].finding_count > 0, cases["lock"].finding_count) == (True, 0)


def test_a_vault_that_does_not_wipe_fails_from_that_step_on(box):
    cases = served(box, steps=steps(box, "drop"), frees=True)
    failed = dict.fromkeys(["drop", "crash", "exit", "frees"], "fail")
    assert verdicts(cases) == {"before": "pass", "open": "pass"} | failed


def test_a_failed_step_and_those_after_it_are_no_pass(box):
    broken = [{"name": "broken", "run": "exit 7"}, {"name": "never", "run": "true"}]
    cases = served(box, steps=[*steps(box, "lock"), *broken])
    assert set(verdicts(cases).values()) == {"inconclusive"}
    assert 'the step "broken" exited with status 7' in cases["never"].reason
    assert cases["never"].bytes_scanned == 0


@pytest.mark.parametrize(("word", "verdict"), [("", "pass"), ("quit", "inconclusive")])
def test_a_wrapper_does_not_pass_for_its_server(box, word, verdict):
    script = f"{box} serve {{aes}} {{dir}}/socket; touch {{dir}}/ended; sleep 600"
    ended = f"{order(box, 'quit')}; until test -e {{dir}}/ended; do sleep 0.1; done"
    last = {"name": "last", "run": ended if word else "true"}
    cases = cases_of("sh", "-c", script, steps=[*steps(box, "lock"), last])
    assert cases["last"].verdict == verdict
    assert ("the server had ended" in cases["last"].reason) == bool(word)


@pytest.mark.parametrize(
    ("word", "status", "verdict"),
    [("lock", 3, "pass"), ("drop", 3, "fail"), ("lock", 0, "inconclusive")],
)
def test_an_error_path(box, word, status, verdict):
    assert case_of(box, "once", "{aes}", word, status, expect_status=3).verdict == verdict


@pytest.mark.parametrize(
    ("proof", "verdict", "signs"),
    [
        ("", "inconclusive", []),
        (" ", "inconclusive", []),
        ("grep -q done {output}", "pass", ["proof"]),
        ("grep -q undone {output}", "inconclusive", []),
    ],
)
def test_a_proof_is_a_sign_of_use(proof, verdict, signs):
    case = case_of("echo", "done", "{aes}", proof=proof)
    assert (case.verdict, case.details["signs_of_use"]) == (verdict, {"{aes}": signs})


@pytest.mark.parametrize("words", ["check --proof false --proof true true", "scan --pid 0 --pid 0"])
def test_a_second_proof_or_process_does_not_replace_the_first(words):
    assert_refused(pudica(*words.split()), "only once")


@pytest.mark.parametrize("printer", ["od -An -tu1", "od -An -tx1", "base64"])
def test_a_failed_command_shows_no_key(printer):
    case = case_of("true", proof=f"{printer} {{aes}}; false")
    assert case.reason.endswith("(its output is withheld, as it shows a key)")


def test_a_server_that_forgets_its_sessions_passes(build_folder):
    cases = tls_cases(build_folder, "forget")
    assert set(verdicts(cases).values()) == {"pass"}
    assert cases["after"].details["sessions_searched"] == 2


def test_a_server_that_keeps_its_sessions_fails_once_they_have_closed(build_folder):
    cases = tls_cases(build_folder, "keep")
    failed = dict.fromkeys(["after", "crash", "exit"], "fail")
    assert verdicts(cases) == {"before": "pass", "during": "pass"} | failed
    assert session_parts(cases["after"]) >= {"server traffic secret", "server traffic key"}
    assert cases["after"].reason.startswith("all of a TLS ")
