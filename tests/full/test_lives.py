"""Steps, session secrets, proofs and expected statuses, in their rarer uses."""

import os
import signal
import subprocess

import pytest

from pudica.lab import api
from pudica.lab.check import searches
from pudica.lab.check.life import sockets
from pudica.lab.verdicts.policy import Allowance, Policy
from pudica.validators.errors import InputError
from support.checks import case_of, cases_of
from support.lives import lockbox, order, served, session_parts, tls_cases, verdicts
from support.tools import PUDICA, TESTS, children_of, is_running, report_of, wait_until

pytestmark = pytest.mark.needs("ptrace")
REMOVAL = TESTS.parent / "examples" / "ssh-agent" / "removal.toml"


@pytest.fixture
def box(build_folder):
    return lockbox(build_folder)


def used(box):
    return f"{order(box, 'unlock')} && {order(box, 'lock')}"


def test_an_agent_that_still_has_a_key_fails(folder):
    """The agent encrypts the keys that it has, but not what it is told of them."""
    (folder / "secret").write_text(secret := os.urandom(24).hex())
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", secret, "-f", folder / "id"],
        check=True,
    )
    text = REMOVAL.read_text().replace("ssh-add -D", "ssh-add -l")
    text = text.replace("> {dir}/public", "> {dir}/public && ssh-add -q id")
    (folder / "s.toml").write_text(text)
    report = api.check(scenario=folder / "s.toml", derived=folder / "secret")
    found = {case.attack: str(case.verdict) for case in report.cases}
    assert [found[name] for name in ("before", "signed", "removed")] == ["pass", "pass", "fail"]


def test_steps_follow_the_load_and_take_any_name(box, folder):
    name = "../locked [again] */\u00fc"
    (folder / "s.toml").write_text(f'[[step]]\nname = "{name}"\nrun = "true"', "utf-8")
    options = ["--scenario", folder / "s.toml", "--load", used(box), "--step", "last=true"]
    command = [box, "serve", "{aes}", "{dir}/socket"]
    report = report_of("check", *options, "--keep-captures", "--out", folder / "out", *command)
    moments = ["before", "during", "after", name, "last", "crash", "exit"]
    assert [case["attack"] for case in report["cases"]] == moments
    assert {case["verdict"] for case in report["cases"][2:]} == {"pass"}


def test_a_step_captures_open_files(box):
    words = ("unlock", "spill", "lock")
    cases = served(box, steps={"name": "a", "run": " && ".join(order(box, w) for w in words)})
    assert {finding.region for finding in cases["a"].findings} == {"file"}


def test_a_steps_baseline_is_its_own(box):
    first = {"name": "a", "run": order(box, "unlock"), "baseline": 3}
    cases = served(box, steps=[first, {"name": "b", "run": "true"}])
    assert (cases["a"].verdict, cases["b"].verdict) == ("pass", "fail")


def test_steps_pass_with_frees(box):
    cases = served(box, steps={"name": "a", "run": used(box)}, frees=True, proof="true")
    assert verdicts(cases) == dict.fromkeys(["before", "a", "crash", "exit", "frees"], "pass")


def test_a_step_that_times_out_is_no_pass(box):
    cases = served(box, steps={"name": "a", "run": f"{used(box)}; sleep 60"}, timeout=3)
    assert set(verdicts(cases).values()) == {"inconclusive"}
    assert "within 3 s" in cases["a"].reason


def test_a_program_that_is_gone_is_no_pass(box):
    run = f"{used(box)} && {order(box, 'quit')}"
    cases = served(box, steps=[{"name": "a", "run": run}, {"name": "b", "run": "true"}])
    assert {"a", "b"} <= {*cases}
    assert set(verdicts(cases).values()) == {"inconclusive"}


def test_each_steps_signature_is_traced(box):
    sign = "openssl dgst -sha256 -sign {p256} "
    runs = [sign + "{message}", sign + "-out {signature} {message}"] * 2
    steps = [{"name": f"s{number}", "run": run} for number, run in enumerate(runs)]
    details = served(box, steps=steps)["exit"].details
    assert details["operations_traced"] == {"{p256}": 4}
    assert details["signs_of_use"]["{p256}"] == ["signature"]


def test_ctrl_c_in_a_step_leaves_nothing(box, folder):
    (temporary := folder / "tmp").mkdir()
    options = ["--step", f"a=touch {folder}/begun; sleep 60"]
    argv = [*PUDICA, "check", *options, box, "serve", "{aes}", "{dir}/socket"]
    variables = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, env=variables) as lab:
        wait_until((folder / "begun").exists)
        started = children_of(lab.pid)
        lab.send_signal(signal.SIGINT)
    assert lab.returncode == 130
    assert (len(started), [*filter(is_running, started)], [*temporary.iterdir()]) == (2, [], [])


@pytest.mark.parametrize(
    ("script", "expected", "verdict"),
    [
        ("{box} once {aes} lock 3; exit $?", 3, "pass"),
        ("{box} once {aes} lock 0; exit 3", 3, "pass"),
        ("{box} once {aes} lock 4; exit 3", 3, "inconclusive"),
        ("{box} once {aes} lock 3; exit 0", 3, "inconclusive"),
        ("{box} once {aes} lock -15; exit $?", 143, "inconclusive"),
        ("exec {box} once {aes} lock -15", 143, "inconclusive"),
        ("exec {box} once {aes} lock -15", 15, "inconclusive"),
        ("exec {box} once {aes} lock 3", 0, "inconclusive"),
    ],
)
def test_statuses_behind_a_shell(box, script, expected, verdict):
    case = case_of("sh", "-c", script.replace("{box}", str(box)), expect_status=expected)
    assert case.verdict == verdict, case.reason


@pytest.mark.parametrize(
    ("status", "expected", "verdict"),
    [([5], 5, "pass"), ([5], None, "pass"), ([5], 0, "inconclusive"), ([], 143, "inconclusive")],
)
def test_a_servers_status_is_its_answer_to_sigterm(box, status, expected, verdict):
    cases = served(box, *status, steps={"name": "a", "run": used(box)}, expect_status=expected)
    assert set(verdicts(cases).values()) == {verdict}


@pytest.mark.parametrize("expected", [1, 126, 127])
def test_a_missing_program_is_no_error_path(expected):
    with pytest.raises(InputError, match="cannot run"):
        case_of("./missing", "{aes}", expect_status=expected, proof="true")


def test_an_error_path_with_frees(box):
    cases = cases_of(box, "once", "{aes}", "lock", 3, expect_status=3, frees=True, proof="true")
    assert verdicts(cases) == {"exit": "pass", "frees": "pass"}


@pytest.mark.parametrize(("proof", "cause"), [("exit 4", "status 4"), ("sleep 60", "within 3 s")])
def test_a_failed_proof_outweighs_other_signs(box, proof, cause):
    case = case_of(box, "once", "{aes}", "lock", 0, proof=proof, timeout=3)
    assert (case.verdict, cause in case.reason) == ("inconclusive", True)


def test_what_a_proof_makes_a_server_do_is_captured(box):
    cases = served(box, load="true", proof=order(box, "unlock"))
    assert (cases["during"].verdict, cases["after"].verdict) == ("pass", "fail")


@pytest.mark.parametrize(
    ("suite", "parts"),
    [
        ("TLS_AES_128_GCM_SHA256", {"client traffic key", "server traffic key", "exporter secret"}),
        ("TLS_CHACHA20_POLY1305_SHA256", {"client traffic key", "server traffic key"}),
        ("ECDHE-RSA-AES256-GCM-SHA384", {"master secret", "server traffic key"}),
        ("ECDHE-RSA-CHACHA20-POLY1305", {"master secret", "client traffic key"}),
        ("ECDHE-RSA-AES128-SHA256", {"server MAC key", "client MAC key", "server traffic key"}),
    ],
)
def test_the_keys_of_each_suite_are_those_that_the_server_has(build_folder, suite, parts):
    assert session_parts(tls_cases(build_folder, "keep", suite)["after"]) >= parts


@pytest.mark.parametrize(
    ("habit", "expected"),
    [
        ("forget", {"later": "pass", "frees": "pass"}),
        ("keep", {"later": "fail"}),
        ("free", {"frees": "fail"}),
    ],
)
def test_tls_1_2_with_steps_and_frees(build_folder, habit, expected):
    options = {"frees": True, "steps": {"name": "later", "run": "true"}}
    cases = tls_cases(build_folder, habit, "ECDHE-RSA-AES128-GCM-SHA256", **options)
    assert verdicts(cases).items() >= expected.items()


def test_session_secrets_are_searched_only_on_request_and_can_be_allowed(build_folder):
    assert tls_cases(build_folder, "keep", session_secrets=False)["after"].verdict == "pass"
    policy = Policy([Allowance(max=10**6), Allowance(secret=["session"], when=["after"])])
    cases = tls_cases(build_folder, "keep", policy=policy)
    assert (cases["after"].verdict, cases["exit"].verdict) == ("pass", "fail")


def test_no_secret_learned_is_no_pass(build_folder, monkeypatch):
    monkeypatch.setattr(sockets, "secrets_of_session", lambda *_: [])
    assert set(verdicts(tls_cases(build_folder, "keep")).values()) == {"inconclusive"}


def test_a_capture_that_could_not_be_kept_is_no_pass(build_folder, monkeypatch):
    monkeypatch.setattr(searches, "HELD_ON_DISK", 0)
    assert tls_cases(build_folder, "keep")["after"].verdict == "inconclusive"


def test_no_session_secret_reaches_a_report_or_outlives_the_check(build_folder, monkeypatch):
    learn, learned = sockets.secrets_of_session, []

    def noting(*arguments):
        learned.extend(secrets := learn(*arguments))
        return secrets

    monkeypatch.setattr(sockets, "secrets_of_session", noting)
    text = repr(tls_cases(build_folder, "keep"))
    assert learned
    assert not any(s.value.hex()[:16] in text or repr(s.value)[2:24] in text for s in learned)
    links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
    assert [link for link in links if "key-log" in link] == []


def test_a_programs_language_is_noted_if_its_file_shows_it(box, folder):
    (marked := folder / "marked").write_bytes(box.read_bytes() + b"/rustc/")
    marked.chmod(0o700)
    details = [case_of(each, "once", "{aes}", "lock", 0).details for each in (box, marked)]
    assert [each.get("language") for each in details] == [None, "rust"]


@pytest.mark.parametrize(("signed", "traced"), [("$1", 1), ("$1 and more", 0)])
def test_a_message_may_be_an_argument(signed, traced):
    script = f'printf %s "{signed}" | openssl dgst -sha256 -sign {{p256}}'
    case = case_of("sh", "-c", script, "sh", "hello world")
    assert case.details["operations_traced"] == {"{p256}": traced}
