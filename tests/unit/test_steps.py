"""Reading steps and their policies, and refusing bad ones."""

import pytest

from pudica.lab import api
from pudica.lab.inputs.kinds import options_of
from pudica.lab.inputs.options import CheckOptions
from pudica.lab.inputs.scenario import load_scenario, scenario_of
from pudica.lab.output.command_line import without_secrets
from pudica.lab.verdicts.policy import Allowance
from pudica.validators.errors import InputError
from pudica.validators.findings import Finding

STEP = '[[step]]\nname = "a"\nrun = "true"\n'


def loaded(folder, text):
    (folder / "s.toml").write_text(text)
    return load_scenario(folder / "s.toml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (STEP + STEP, "steps 1 and 2 have the same name"),
        ('[[step]]\nrun = "true"', "step 1: it needs a name"),
        ('[[step]]\nname = " "\nrun = "true"', "needs a name"),
        ('[[step]]\nname = "a\\nb"\nrun = "true"', "one line"),
        ('[[step]]\nname = "exit"\nrun = "true"', "reserved"),
        ('[[step]]\nname = "Scan"\nrun = "true"', "reserved"),
        ('[[step]]\nname = "a"', "needs a command"),
        ('[[step]]\nname = "a"\nrun = "\\u0000"', "NUL"),
        ('[[step]]\nname = "a"\nrun = ["true"]', "run must be a string"),
        ('[step]\nname = "a"\nrun = "true"', r"written \[\[step\]\]"),
        ("step = [1]", "must be a table"),
        (STEP + 'command = "true"', "only one"),
        (STEP + "timeout = 1", "has no 'timeout'"),
        (STEP + "baseline = -1", "negative"),
        (STEP + "[[step.allow]]", "no condition"),
        (STEP + '[[step.allow]]\nwhen = "exit"', "has no 'when'"),
        (STEP + '[[allow]]\nwhen = "b"', "when is one of"),
        ("expect_status = 256", "from 0 to 255"),
        ("expect_status = true", "whole number"),
    ],
)
def test_a_bad_scenario_is_refused(folder, text, cause):
    with pytest.raises(InputError, match=cause):
        loaded(folder, text)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": "true"}, "list of tables"),
        ({"steps": 3}, "list of tables"),
        ({"steps": ["true"]}, "must be a table"),
        ({"expect_status": -1}, "from 0 to 255"),
        ({"expect_status": "1"}, "whole number"),
        ({"session_secrets": True}, "needs --handshake"),
    ],
)
def test_bad_arguments_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        api.check("true {aes}", **options)


def test_no_part_of_a_command_becomes_a_name_or_is_repeated():
    with pytest.raises(InputError, match=r"^--step takes NAME=CMD, where the name is one word$"):
        options_of(CheckOptions)["steps"].parse(["unlock hunter2 --as=me"])
    line = ["--key", "k.pem", "--step", "a=hunter2", "--proof=hunter2", "--expect-status", "3", "p"]
    shown = without_secrets("check", line)
    assert "hunter2" not in " ".join(shown)
    assert "3" in shown


def test_a_steps_policy_is_its_own_and_the_scenarios(folder):
    text = f"""baseline = 2
        {STEP}baseline = 0
        allow = [{{region = "heap"}}]
        {STEP.replace('"a"', '"b"')}
        [[allow]]
        when = "b"
        """
    scenario = loaded(folder, text)
    policies = {moment: scenario.policy_at(moment) for moment in ("a", "b", "exit")}
    assert [policy.baseline for policy in policies.values()] == [0, 2, 2]
    assert [len(policy.allowances) for policy in policies.values()] == [2, 1, 1]


def test_given_steps_follow_a_scenarios(folder):
    loaded(folder, "expect_status = 3\n" + STEP)
    given = {"scenario": folder / "s.toml", "expect_status": 0}
    scenario = scenario_of(CheckOptions(**given, steps={"name": "b", "run": "true"}))
    assert scenario.moments == ["before", "during", "after", "a", "b", "crash", "exit", "frees"]
    assert scenario.expect_status == 0
    with pytest.raises(InputError, match="same name"):
        scenario_of(CheckOptions(**given, steps=[{"name": "a", "run": "true"}]))


def test_a_steps_name_is_no_pattern():
    finding = Finding("key", "raw", 0, 32)
    assert Allowance(when=["a*"]).covers(finding, "a*")
    assert not Allowance(when=["a*"]).covers(finding, "after")


def test_only_an_allowance_that_names_them_covers_session_secrets():
    finding = Finding("session", "raw", 0, 32)
    assert Allowance(secret=["session"]).covers(finding, "after")
    assert not Allowance(when=["after"]).covers(finding, "after")
