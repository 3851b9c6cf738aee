"""`pudica check` on real programs."""

import os
import signal
import stat
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pudica.lab.check.capture import capturing
from pudica.lab.check.checker import check_program
from pudica.lab.inputs.scenario import Scenario, load_scenario
from pudica.validators.errors import InputError
from support.keys import private_bytes
from support.reports import sarif_results
from support.scans import KEY, noise
from support.tools import (
    PUDICA,
    TESTS,
    assert_refused,
    children_of,
    is_running,
    program,
    pudica,
    report_of,
    wait_until,
)

EXAMPLES = TESTS.parent / "examples"


@pytest.fixture
def faults(build_folder):
    return program(build_folder, "faults", "-Wl,-z,now")


def check(*arguments, **options):
    return report_of("check", *arguments, seeded=True, **options)


def verdicts(report):
    return {case["attack"]: case["verdict"] for case in report["cases"]}


def places(report):
    return [finding["where"] for case in report["cases"] for finding in case["findings"]]


@pytest.mark.parametrize(
    ("fault", "where", "region"),
    [
        ("freed_unwiped", "heap", "heap"),
        ("pointer_sized_wipe", "heap", "heap"),
        ("stack_copy", "stack of thread 1 (dead part)", "stack"),
        ("into_register", "register XMM7 of thread 1", "register"),
        ("dontdump_page", "anonymous mapping", "mapping"),
        ("undumpable", "symbol global_key", "static"),
        ("in_thread", "stack of thread 2", "stack"),
        ("in_orphan", "symbol global_key", "static"),
        ("unmapped_unwiped", "anonymous mapping, as it was given back", "mapping"),
        ("in_fork_before_exec", "anonymous mapping, as it was given back", "mapping"),
        ("in_ended_thread", "anonymous mapping", "mapping"),
        ("in_a_terabyte", "anonymous mapping", "mapping"),
        ("before_exec", "symbol global_key", "static"),
        ("in_memfd", "file /memfd:key", "file"),
    ],
)
def test_faults(faults, fault, where, region):
    report = check("--", faults, fault, "{aes}")
    assert verdicts(report) == {"exit": "fail"}
    assert all(place.startswith(where) for place in places(report)), places(report)
    assert {finding["region"] for finding in report["cases"][0]["findings"]} == {region}


@pytest.mark.parametrize("name", ["log", "workers"])
def test_a_variables_name_does_not_choose_the_rule(build_folder, folder, name):
    named = program(build_folder, "faults", f"-Dglobal_key={name}", "-fno-builtin", "-Wl,-z,now")
    (finding,) = check("--out", folder, "--", named, "global", "{aes}")["cases"][0]["findings"]
    assert (finding["region"], finding["symbol"], finding["usage"]) == ("static", name, None)
    assert [result["ruleId"] for result in sarif_results(folder)] == ["key-in-memory"]


def test_a_key_in_a_variable_is_in_the_environment(folder):
    (folder / "key").write_bytes(secret := noise(32))
    (case,) = check("--key", folder / "key", "--env", f"K={secret.hex()}", "true")["cases"]
    assert {finding["region"] for finding in case["findings"]} == {"environment"}


@pytest.mark.parametrize(
    "name",
    [
        "clean",
        "clean_with_threads",
        "wiped_after_spawning",
        "wiped_after_forking",
        "lazy_binding",
        "checks_its_hardening",
    ],
)
def test_clean_programs(faults, name):
    (case,) = check("--require", "complete", "--", faults, name, "{aes}")["cases"]
    assert (case["verdict"], case["controls"]) == ("pass", ["planted marker"])
    assert case["details"]["signs_of_use"] == {"{aes}": ["opened the file"]}


def test_lazy_binding_spills_a_register(build_folder):
    report = check("--", program(build_folder, "faults", "-Wl,-z,lazy"), "lazy_binding", "{aes}")
    assert places(report) == ["stack of thread 1 (dead part)"]


@pytest.mark.needs("memfd_secret")
def test_memfd_secret_is_a_gap(faults):
    assert check("--", faults, "secret_page", "{aes}")["verdict"] == "pass"
    (case,) = check("--require", "complete", "--", faults, "secret_page", "{aes}")["cases"]
    assert case["verdict"] == "inconclusive"
    assert "secretmem" in case["reason"]


@pytest.mark.parametrize(
    ("fault", "crash"), [("plain_page", "fail"), ("dontdump_page", "pass"), ("undumpable", "pass")]
)
def test_what_a_crash_would_give(faults, fault, crash):
    report = check("--ready", "grep -q ready {output}", "--", faults, fault, "{aes}", "wait")
    held = dict.fromkeys(("before", "during", "after", "exit"), "fail")
    assert verdicts(report) == held | {"crash": crash}


@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        ([], ["never_opens"], "no sign of using {aes}"),
        ([], ["open_fails"], "no sign of using {aes}"),
        ([], ["daemon_fails"], "exited with status 4"),
        ([], ["no_such_fault"], "exited with status 2"),
        ([], ["clean_but_crashes"], "killed by signal 11"),
        (["--timeout", "0.5"], ["clean", "wait"], "did not end"),
        (["--setup", "echo oops; false"], ["clean"], "setup command exited with status 1: oops"),
        (["--load", "true"], ["clean"], "ended before it was ready"),
        (["--ready", "false", "--timeout", "0.5"], ["clean", "wait"], "not ready"),
        (["--load", "exit 7"], ["clean", "wait"], "load command exited with status 7"),
        (
            ["--load", "sleep 60", "--ready", ":", "--timeout", "1"],
            ["clean", "wait"],
            "did not end",
        ),
        (["--handshake", "--ready", ":"], ["clean", "wait"], "no TLS handshake"),
        (["--load", "cat {aes} >/dev/null", "--ready", ":"], ["never_opens", "wait"], "no sign"),
        (["--env", "UNUSED={rsa}"], ["clean"], "no sign of using {rsa}"),
    ],
)
def test_runs_that_prove_nothing(faults, options, arguments, cause):
    report = check(*options, "--", faults, arguments[0], "{aes}", *arguments[1:])
    assert set(verdicts(report).values()) == {"inconclusive"}
    assert cause in report["cases"][0]["reason"]


def test_a_server_that_ends_under_load_proves_nothing():
    server = ["sh", "-c", ": < {aes}; until test -e {dir}/stop; do sleep 0.1; done"]
    report = check("--ready", ":", "--load", "touch {dir}/stop; sleep 2", *server)
    assert "ended before it could be captured" in report["cases"][0]["reason"]


def test_a_key_on_stdin_counts_only_if_it_is_read(folder):
    (key := folder / "key").write_bytes(noise(32))
    for name, used in (("true", False), ("cksum", True)):
        with key.open() as stdin:
            (case,) = check("--key", key, name, stdin=stdin)["cases"]
        assert ("opened the file" in case["details"]["signs_of_use"][str(key)]) == used


def test_a_capture_without_the_marker_proves_nothing(faults, monkeypatch):
    plant = capturing._marker_planted
    monkeypatch.setattr(capturing, "_marker_planted", lambda tid, marker: plant(tid, b"x"))
    (case,) = check_program(Scenario([str(faults), "clean", "{aes}"])).cases
    assert (case.verdict, case.reason) == ("inconclusive", "the search missed its planted marker")


@pytest.mark.parametrize(
    ("sign", "counts"),
    [
        ("openssl dgst -sha256 -sign {rsa} -out {signature} {message}", True),
        ("openssl dgst -sha256 -sign {rsa} -sigopt rsa_padding_mode:pss -hex {message}", True),
        ("openssl dgst -sha256 -sign {p256} {message} | base64", True),
        ("openssl pkeyutl -sign -rawin -inkey {ed25519} -in {message}", True),
        ("ssh-keygen -q -Y sign -n n -f {p256.ssh} < {message}", True),
        ("openssl dgst -sha256 -sign {p256} /etc/passwd", False),
        (": {rsa}; head -c 256 /dev/urandom", False),
    ],
)
def test_a_signature_is_a_sign_of_use(sign, counts):
    (signs,) = check("--ready", ":", "--load", sign, "sleep", "60")["cases"][0]["details"][
        "signs_of_use"
    ].values()
    assert signs == ["signature"] * counts


def test_the_users_own_key_never_shows(folder):
    (key := folder / "clé privée.pem").write_bytes(private_bytes(KEY))
    arguments = ["--key", key, "--out", folder, "--", "sh", "-c", 'head -n 20 "$0"; exit 1', key]
    result = pudica("check", *arguments, env=os.environ | {"TMPDIR": str(folder)})
    (folder / "said").write_text(result.stdout + result.stderr)
    assert "withheld" in (folder / "report.json").read_text()
    written = {"said", "report.json", "report.html", "report.sarif", "junit.xml", "summary.md"}
    assert {path.name for path in folder.iterdir()} == {key.name, *written}
    # Such files are no dumps, so they need not pass.
    cases = report_of("scan", "--key", key, *(folder / name for name in written))["cases"]
    assert [(case["finding_count"], case["controls"]) for case in cases] == [
        (0, ["planted marker"])
    ] * len(written)


def test_kept_captures_are_private_and_can_be_scanned_again(folder, faults):
    (key := folder / "key").write_bytes(noise(32))
    report = check("--key", key, "--keep-captures", "--out", folder, "--", faults, "global", key)
    (core,) = folder.glob("pudica-captures-*/*")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (core, core.parent)] == [0o600, 0o700]
    assert places(report_of("scan", "--key", key, core)) == places(report)


def test_the_program_gets_a_minimal_environment():
    script = ': < {aes}; test -z "$TOKEN" && test "$A $B" = "1 2"'
    environment = os.environ | {"TOKEN": "t", "B": "2"}
    assert (
        check("--env", "A=1", "--env", "B", "sh", "-c", script, env=environment)["verdict"]
        == "pass"
    )


def test_an_interrupt_leaves_nothing_behind(folder, faults):
    arguments = ["--ready", ":", "--load", "sleep 60 & touch {dir}/loading; wait"]
    command = [*PUDICA, "check", *arguments, faults, "in_thread", "{aes}", "wait"]
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment) as process:
        wait_until(lambda: list(folder.glob("*/dir/loading")))
        started = children_of(process.pid)
        started += [pid for child in started for pid in children_of(child)]
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert len(started) >= 3
    assert not any(map(is_running, started))
    assert list(folder.iterdir()) == []


def test_bad_usage():
    assert_refused(pudica("check"), "name a program")
    assert_refused(pudica("check", "--", "true"), "no key to search for")
    assert_refused(pudica("check", "--", "/no/such/program", "{rsa}"), "No such file")
    assert_refused(pudica("check", "--timeout", "nan", "--", "true", "{rsa}"), "timeout")


def test_the_signer_before_and_after_its_fix():
    assert places(check("--scenario", EXAMPLES / "signer" / "before.toml")) == ["heap"]
    assert check("--scenario", EXAMPLES / "signer" / "after.toml")["verdict"] == "pass"


def test_ssh_agent():
    report = check("--scenario", EXAMPLES / "ssh-agent" / "scenario.toml")
    assert report["verdict"] == "pass"
    assert "signature" in report["cases"][0]["details"]["signs_of_use"]["{ed25519}"]


def test_nginx_passes_by_its_policy_alone(folder):
    text = (EXAMPLES / "nginx" / "scenario.toml").read_text()
    report = check("--scenario", EXAMPLES / "nginx" / "scenario.toml")
    assert report["verdict"] == "pass", [case["reason"] for case in report["cases"]]
    after = next(case for case in report["cases"] if case["attack"] == "after")
    assert (after["details"]["captures"], after["operations"]) == (3, 20)

    (folder / "strict.toml").write_text(text.partition("[[allow]]")[0])
    assert set(verdicts(check("--scenario", folder / "strict.toml")).values()) == {"fail"}


@pytest.mark.parametrize("fault", ["stack_copy", "into_register", "dontdump_page"])
def test_the_policy_for_nginx_fails_on_other_copies(folder, faults, fault):
    _, start, rest = (EXAMPLES / "nginx" / "scenario.toml").read_text().partition("[[allow]]")
    (folder / "s.toml").write_text(f'command = "{faults} {fault} {{aes}}"\n{start}{rest}')
    assert verdicts(check("--scenario", folder / "s.toml")) == {"exit": "fail"}


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("baseline = 1", "pass"),
        (
            '[[allow]]\nwhere = "symbol global_key*"\nwhen = ["exit"]\nsecret = "key"\nmax = 1',
            "pass",
        ),
        ('[[allow]]\nregion = "static"\nsymbol = "global_*"', "pass"),
        ('[[allow]]\nregion = ["heap", "stack"]', "fail"),
        ('[[allow]]\nwhere = "heap"', "fail"),
        ('[[allow]]\nwhen = "during"', "fail"),
        ('[[allow]]\nencoding = "hex"', "fail"),
        ("[[allow]]\nmax = 0", "fail"),
    ],
)
def test_policies(folder, faults, policy, expected):
    (folder / "s.toml").write_text(f'command = "{faults} global {{aes}}"\n{policy}\n')
    assert check("--scenario", folder / "s.toml")["verdict"] == expected


def test_an_untidy_scenario_in_an_awkward_folder(folder, faults):
    (home := folder / "dépôt de 'test'").mkdir()
    (home / "ma clé").write_bytes(noise(32))
    text = f' keys = "ma clé "  \n\n\tcommand = ["{faults}", "global", "ma clé"]\n'
    text += 'setup = "cp {message} {dir}"'
    for codec in ("utf-8-sig", "utf-16"):
        (home / "s.toml").write_text(text, codec, newline="\r\n")
        report = check("--scenario", home / "s.toml", env=os.environ | {"TMPDIR": str(home)})
        assert [place.split()[0] for place in places(report)] == ["symbol"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version = 2", "format version 2"),
        ("baselin = 2", "no 'baselin'"),
        ("baseline = true", "whole number"),
        ("timeout = -1", "timeout"),
        ("[[allow]]", "every leak"),
        ("[[allow]]\nwhere = []\nmax = 1", "cannot be empty"),
        ('[[allow]]\nwen = "exit"', "no 'wen'"),
        ('[[allow]]\nwhen = "later"', "one of"),
        ('[[allow]]\nregion = "hep"', "region is one of heap"),
        ('[files]\n"../x" = ""', "plain file name"),
        ('command = "a \'b"', "quotation"),
        ("command = ", "end of document"),
    ],
)
def test_bad_scenarios(folder, text, cause):
    (folder / "s.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_scenario(folder / "s.toml")


@given(data=st.data())
def test_corrupted_scenarios_load_or_give_a_clear_error(folder, data):
    whole = (EXAMPLES / "nginx" / "scenario.toml").read_bytes()
    at = data.draw(st.integers(0, len(whole)))
    (folder / "s.toml").write_bytes(whole[:at] + data.draw(st.binary(max_size=3)) + whole[at + 2 :])
    try:
        assert load_scenario(folder / "s.toml").seconds == 60
    except InputError as error:
        assert "s.toml" in str(error)
