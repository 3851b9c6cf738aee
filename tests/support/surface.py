"""What the installed Pudica offers to programs, and what a later version took away from it.

Run as a script, it prints the list for tests/released/. It must work with every release, so it uses
only released import paths, and nothing else in tests/support.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import json
import re
import struct
import subprocess
import sys
import tempfile
import textwrap
import typing
from importlib.metadata import distribution
from pathlib import Path, PurePath
from types import SimpleNamespace

import typer
from typer.testing import CliRunner

from pudica.lab import plugin
from pudica.lab.cli import app

MODULES = [
    "pudica.lab.api",
    "pudica.lab.cli",
    "pudica.lab.plugin",
    "pudica.targets.client",
    "pudica.validators.errors",
]
PROTOCOL_METHODS = ("__enter__", "__exit__", "__call__", "__iter__", "__len__")
C_HEADERS = ["requests/protocol.h", "core/status.h", "kernel/ioctl.h"]
C_STRUCTURES = {
    "pudica_request_header": "version command hash mask_hash size salt_size reserved key_id",
    "pudica_reply_header": "version status reserved size",
    "mimosa_exchange": "version request_size reply_capacity reserved request reply",
    "mimosa_unlock": "version keys_size keys master",
}
POSITIONAL = ("positional_only", "positional_or_keyword")
VARIADIC = ("var_positional", "var_keyword")


def _exit_code(arguments, folder):
    argv = [sys.executable, "-P", "-c", "from pudica.lab.cli import main; main()", *arguments]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": 120}
    return subprocess.run(argv, cwd=folder, **options).returncode


def _output(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def _value(value):
    """As JSON. Of an object that has no such form, only that there is one."""
    if isinstance(value, enum.Enum):
        return _value(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, struct.Struct):
        return value.format
    if isinstance(value, dict):
        return {str(name): _value(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_value, value)]
    if isinstance(value, set | frozenset):
        return sorted(map(_value, value))
    return "<function>" if callable(value) else "<object>"


def _parameters(function):
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    factories = {each.name: each.default_factory for each in fields}
    parameters = []
    for each in inspect.signature(function).parameters.values():
        entry = {"name": each.name, "kind": each.kind.name.lower()}
        if each.default is not each.empty:
            made = repr(each.default) == "<factory>"
            entry["default"] = _value(factories[each.name]() if made else each.default)
        parameters.append(entry)
    return parameters


def _attributes(owner):
    """The names that a class declares, or that its methods set."""
    yield from inspect.get_annotations(owner)
    yield from vars(owner)
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(owner)))):
        is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_set and getattr(node.value, "id", None) == "self":
            yield node.attr


def _member(kind, name):
    member = inspect.getattr_static(kind, name, None)
    if inspect.isfunction(member):
        return {"kind": "method", "parameters": _parameters(member)[1:]}
    if isinstance(member, classmethod | staticmethod):
        return {"kind": "class method", "parameters": _parameters(getattr(kind, name))}
    return {"kind": "attribute"}


def _class(kind, public):
    own = [base for base in kind.__mro__ if base.__module__.startswith("pudica.")]
    names = {name for base in own for name in _attributes(base)}
    names = {name for name in names if name[0] != "_" or name in PROTOCOL_METHODS}
    bases = [base for base in kind.__mro__[1:-1] if base in public or base.__module__ == "builtins"]
    entry = {"kind": "class", "bases": sorted(base.__name__ for base in bases)}
    if issubclass(kind, enum.Enum):
        entry["values"] = {name: _value(each) for name, each in kind.__members__.items()}
        names -= set(kind.__members__)
    elif any("__init__" in vars(base) for base in own):
        entry["parameters"] = _parameters(kind)
    else:
        entry["parameters"] = []
    if dataclasses.is_dataclass(kind):
        entry["fields"] = sorted(each.name for each in dataclasses.fields(kind))
    entry["abstract"] = sorted(getattr(kind, "__abstractmethods__", ()))
    return entry | {"members": {name: _member(kind, name) for name in sorted(names)}}


def _public_names(module):
    """Its `__all__`, or else what it defines rather than imports."""
    if hasattr(module, "__all__"):
        return sorted(module.__all__)
    names = set()
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                names |= {each.id for each in ast.walk(target) if isinstance(each, ast.Name)}
    return sorted(name for name in names if name[0] != "_")


def python_names():
    found = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, MODULES)
        for name in _public_names(module)
    }
    classes = [each for each in found.values() if inspect.isclass(each)]

    def describe(name, value):
        if inspect.isclass(value):
            return _class(value, classes)
        if inspect.isfunction(value):
            return {"kind": "function", "parameters": _parameters(value)}
        is_protocol = name.startswith("pudica.targets.client.")
        return {"kind": "constant"} | ({"value": _value(value)} if is_protocol else {})

    return {name: describe(name, value) for name, value in found.items()}


def _choices(annotation):
    if isinstance(annotation, enum.EnumType):
        return [each.value for each in annotation]
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for each in typing.get_args(annotation) for choice in _choices(each)]


def _command_parameter(command, parameter):
    declared = inspect.signature(command.callback, eval_str=True).parameters[parameter.name]
    entry = {
        "required": parameter.required,
        "takes_value": not getattr(parameter, "is_flag", False),
        "repeatable": bool(parameter.multiple or parameter.nargs == -1),
        "default": _value(parameter.default) if parameter.default not in ((), []) else None,
        "choices": _choices(declared.annotation) or None,
    }
    limited = getattr(parameter, "type", parameter)  # it depends on the version of typer
    return entry | {limit: getattr(limited, limit, None) for limit in ("min", "max")}


def _commands(command, name):
    flags, arguments = {}, []
    for each in command.params:
        entry = _command_parameter(command, each)
        if each.param_type_name == "argument":
            arguments.append(entry)
        else:
            flags |= dict.fromkeys([*each.opts, *each.secondary_opts], entry)
    yield name, {"flags": flags, "arguments": arguments}
    for word, below in getattr(command, "commands", {}).items():
        yield from _commands(below, f"{name} {word}")


def commands():
    return dict(_commands(typer.main.get_command(app), "pudica"))


def pytest_plugin():
    flags = {}

    def add(*names, action="store", default=None, choices=None, **_):
        for name in names:
            flags[name] = {"action": action, "default": default, "choices": choices}

    group = SimpleNamespace(addoption=add)
    plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *_: group, addoption=add))
    members = vars(plugin).items()
    fixtures = [name for name, each in members if "Fixture" in type(each).__name__]
    return {"flags": flags, "fixtures": sorted(fixtures)}


def entry_points():
    return {f"{each.group}/{each.name}": each.value for each in distribution("pudica").entry_points}


def exit_codes(folder):
    secret = bytes(range(3, 227, 7))
    clean = bytes(range(256)) * 16
    files = {"secret": secret, "clean": clean, "leaky": bytes(64) + secret, "empty": b""}
    for name, data in files.items():
        (folder / name).write_bytes(data)
    scan = ["scan", "--key", "secret"]
    outcomes = {
        "pass": [*scan, "clean"],
        "fail": [*scan, "leaky"],
        "bad input": [*scan, "missing"],
        "bad usage": [*scan, "--no-such-flag"],
        "inconclusive": [*scan, "empty"],
    }
    return {name: _exit_code(argv, folder) for name, argv in outcomes.items()}


def _schema_fields(node, types, path):
    """Each field as a path from the root, so that the types' own names do not matter."""
    if "$ref" in node:
        node = types[node["$ref"].rpartition("/")[2]]
    if "anyOf" in node:
        for each in node["anyOf"]:
            yield from _schema_fields(each, types, path)
        return
    values = node.get("enum", [node["const"]] if "const" in node else [])
    yield path, node.get("type", "enum" if values else "any"), values
    for name, each in node.get("properties", {}).items():
        yield from _schema_fields(each, types, f"{path}.{name}")
    for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(node.get(key), dict):
            yield from _schema_fields(node[key], types, path + suffix)


def json_fields(folder):
    schema, report = json.loads(_output("report", "--schema")), {}
    for path, kind, values in _schema_fields(schema, schema["$defs"], "report"):
        entry = report.setdefault(path, {"types": [], "values": []})
        entry["types"].append(kind)
        entry["values"] += values
    keys, passphrase = folder / "keys", folder / "passphrase"
    passphrase.write_text("a throwaway passphrase")
    _output("keys", "generate", keys, "--bits=1024", "--passphrase-file", passphrase)
    others = {
        "doctor": json.loads(_output("doctor", "--json")),
        "keys list": json.loads(_output("keys", "list", keys, "--json"))[0],
    }
    return {"report": report} | {
        command: {name: type(value).__name__ for name, value in fields.items()}
        for command, fields in others.items()
    }


def protocols(folder):
    """The numbers and layouts of the socket and the ioctls, as a C compiler sees them."""
    source = Path(_output("cc", "--print-include-dir").strip()).parent.parent
    text = "".join((source / header).read_text() for header in C_HEADERS)
    names = re.findall(r"^(?:#define | +)((?:PUDICA|MIMOSA)_\w+) +\S", text, re.MULTILINE)
    numbers = {name: name for name in names}
    for name, members in C_STRUCTURES.items():
        numbers[f"size of {name}"] = f"sizeof(struct {name})"
        for member in members.split():
            numbers[f"offset of {name}.{member}"] = f"offsetof(struct {name}, {member})"
    lines = [f"#include <{header}>" for header in ["stddef.h", "stdio.h", *C_HEADERS]]
    lines += ["int main(void) {", *(f'printf("%ld\\n", (long){c});' for c in numbers.values()), "}"]
    (folder / "numbers.c").write_text("\n".join(lines))
    subprocess.run(["cc", f"-I{source}", "-o", "numbers", "numbers.c"], cwd=folder, check=True)
    printed = subprocess.check_output([folder / "numbers"]).split()
    return dict(zip(numbers, map(int, printed), strict=True))


def surface():
    with tempfile.TemporaryDirectory(prefix="pudica-surface-") as path:
        return {
            "python": python_names(),
            "commands": commands(),
            "pytest": pytest_plugin(),
            "entry_points": entry_points(),
            "exit_codes": exit_codes(Path(path)),
            "json": json_fields(Path(path)),
            "protocols": protocols(Path(path)),
        }


def _broken_calls(old, new, path):
    """Why a call that bound to the old parameters might not bind, or would mean something else."""
    by_name = {each["name"]: each for each in new}
    positional = [each for each in new if each["kind"] in POSITIONAL]
    kept = []
    for at, was in enumerate(old):
        name, kind = was["name"], was["kind"]
        if kind in VARIADIC:
            if not any(each["kind"] == kind for each in new):
                yield f"{path}: {name} is gone"
            continue
        in_place = positional[at] if at < len(positional) else None
        if (now := in_place if kind == "positional_only" else by_name.get(name)) is None:
            yield f"{path}: {name} is gone"
            continue
        kept.append(now)
        if kind in POSITIONAL and now is not in_place:
            yield f"{path}: {name} is no longer argument {at + 1}"
        elif kind != "positional_only" and now["kind"] in ("positional_only", *VARIADIC):
            yield f"{path}: {name} is no longer a keyword"
        if "default" in was and "default" not in now:
            yield f"{path}: {name} is now required"
        elif "default" in was and now["default"] != was["default"]:
            yield f"{path}: {name} defaults to {now['default']!r}, not {was['default']!r}"
    for each in new:
        if each not in kept and "default" not in each and each["kind"] not in VARIADIC:
            yield f"{path}: {each['name']} is new and required"


def _broken_arguments(old, new, path):
    yield from breaks(dict(enumerate(old, 1)), dict(enumerate(new, 1)), path)
    yield from (f"{path}: one is new and required" for each in new[len(old) :] if each["required"])


def _broken_flags(old, new, path):
    yield from breaks(old, new, path)
    added = [name for name in new if name not in old and new[name].get("required")]
    yield from (f"{path}: {name} is new and required" for name in added)


def _grown(old, new, path):
    """For what a program must provide or handle: abstract methods, and the types of a field."""
    yield from (f"{path}: {each} is new" for each in new if each not in old)


def _changed_unless(is_harmless):
    def rule(old, new, path):
        if old != new and not is_harmless(old, new):
            yield f"{path}: {old!r} became {new!r}"

    return rule


RULES = {
    "parameters": _broken_calls,
    "arguments": _broken_arguments,
    "flags": _broken_flags,
    "abstract": _grown,
    "types": _grown,
    "default": _changed_unless(lambda *_: False),
    "required": _changed_unless(lambda _, new: not new),
    "repeatable": _changed_unless(lambda _, new: new),
    "choices": _changed_unless(lambda old, new: new is None or (old and set(old) <= set(new))),
    "min": _changed_unless(lambda old, new: new is None or (old is not None and new < old)),
    "max": _changed_unless(lambda old, new: new is None or (old is not None and new > old)),
}


def breaks(old, new, path=""):
    """A line for each thing in the old list that the new one lacks or has changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, was in old.items():
            below = f"{path}/{name}".lstrip("/")
            if name not in new:
                yield f"{below} is gone"
            else:
                # A member may be called anything, such as "flags".
                rule = breaks if path.endswith("/members") else RULES.get(name, breaks)
                yield from rule(was, new[name], below)
    elif isinstance(old, list) and isinstance(new, list):
        yield from (f"{path}: {each} is gone" for each in old if each not in new)
    elif old != new:
        yield f"{path}: {old!r} became {new!r}"


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
