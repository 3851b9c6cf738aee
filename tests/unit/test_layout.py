"""Rules of the source that no import contract can state. See docs/architecture.md."""

import ast
import re
from collections import Counter

import pytest

from pudica.lab.run.catalogue import all_attacks
from support.tools import TESTS

ROOT = TESTS.parent
LAYERS = ("lab", "reports", "attacks", "targets", "validators")
SOURCES = {
    str(path.relative_to(ROOT)): ast.parse(path.read_text())
    for layer in LAYERS
    for path in (ROOT / layer).rglob("*.py")
}


def is_attribute(node, name):
    return isinstance(node, ast.Attribute) and node.attr == name


def parses_where(tree):
    """Whether `where` is cut, searched, or handed to a function of `re`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Subscript) and is_attribute(node.value, "where"):
            return True
        if isinstance(node, ast.Compare) and any(
            is_attribute(c, "where") for c in node.comparators
        ):
            return True
        is_search = isinstance(node, ast.Call) and any(
            is_attribute(node.func, name)
            for name in ("search", "match", "fullmatch", "findall", "sub", "split")
        )
        if is_search and any(is_attribute(argument, "where") for argument in node.args):
            return True
    return False


def sets_a_verdict(tree):
    """Whether it makes a case or a report, or changes the verdict of one."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return any(
        ast.unparse(call.func) in ("Case", "Report", "Verdict")
        or (ast.unparse(call.func) == "replace" and "verdict" in [k.arg for k in call.keywords])
        for call in calls
    )


def makes_a_pass(tree):
    """Whether `Verdict.PASS` is returned, assigned or passed on, and not only compared."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call | ast.Return | ast.IfExp | ast.Assign | ast.keyword):
            children = [*ast.iter_child_nodes(node)]
            children += [
                e
                for c in children
                if isinstance(node, ast.Return)
                for e in ast.iter_child_nodes(c)
                if isinstance(c, ast.Tuple)
            ]
            if any(is_attribute(child, "PASS") for child in children):
                return True
    return False


def sources_that(rule, folder=""):
    return [name for name, tree in SOURCES.items() if name.startswith(folder) and rule(tree)]


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        (parses_where, "f.where.startswith('heap')"),
        (parses_where, "'log' in f.where"),
        (parses_where, "re.search('log', f.where)"),
        (sets_a_verdict, "replace(report, verdict=v)"),
        (makes_a_pass, "return Verdict.PASS, 'fine'"),
        (makes_a_pass, "Case('t', 'a', Verdict.PASS)"),
    ],
)
def test_these_rules_catch_a_breach(rule, code):
    assert rule(ast.parse(code))


def test_where_is_parsed_only_for_reports_that_were_saved_without_the_fields():
    assert sources_that(parses_where) == ["reports/migration.py"]


def test_reports_set_no_verdict():
    assert sources_that(sets_a_verdict, "reports/") == []


def test_only_the_rule_makes_a_pass():
    assert sources_that(makes_a_pass) == ["lab/verdicts/rule.py"]


def public_classes():
    nodes = (node for tree in SOURCES.values() for node in tree.body)
    return [n for n in nodes if isinstance(n, ast.ClassDef) and not n.name.startswith("_")]


def test_each_class_has_its_own_name():
    counts = Counter(node.name for node in public_classes())
    assert [name for name, count in counts.items() if count > 1] == []


def test_modules_and_classes_say_what_they_are():
    assert sources_that(lambda tree: not ast.get_docstring(tree)) == []
    assert [node.name for node in public_classes() if not ast.get_docstring(node)] == []


@pytest.mark.parametrize("name", all_attacks())
def test_an_attacks_head_says_what_passes_what_fails_and_its_control(name):
    stem = f"attacks/{name.replace('-', '_')}"
    head = " ".join(
        ast.get_docstring(SOURCES.get(f"{stem}.py") or SOURCES[f"{stem}/__init__.py"]).split()
    )
    assert [p for p in ("It passes if", "It fails", "Its control") if p not in head] == []


def test_the_manual_shows_every_folder():
    page = (ROOT / "docs" / "architecture.md").read_text()
    folders = {name.split("/")[1] for name in SOURCES if name.count("/") > 1}
    assert sorted(folder for folder in folders if f"{folder}/" not in page) == []


def test_no_group_is_repeated_possessively():
    """Python before 3.11.5, as in Debian 12, matches those wrongly. An atomic group is sound."""
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{[\d,]+\})\+")
    files = [path for name in LAYERS for path in (ROOT / name).rglob("*.py")]
    assert files and [path for path in files if possessive.search(path.read_text())] == []
