"""Turns the options in lab/inputs/options.py into a command's flags."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from pudica.lab.commands.common import progress
from pudica.lab.inputs.kinds import Option, options_of

Command = Callable[..., None]


def _parameter(option: Option[Any, Any], default: object) -> inspect.Parameter:
    if option.flag:
        declared = typer.Option(option.flag, metavar=option.metavar, help=option.help)
    else:
        declared = typer.Argument(metavar=option.metavar, help=option.help)
    if default is not inspect.Parameter.empty:
        default = None if option.takes_value else False
    annotation = Annotated[option.typed, declared]  # type: ignore[name-defined]
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def with_flags_of(kind: type) -> Callable[[Command], Command]:
    """Give a command a flag for each option of `kind`, and a `kind` as its first argument."""
    options, fields = options_of(kind), inspect.signature(kind).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def parsed(**typed: Any) -> None:
            given = {name: option.parse(typed.pop(name)) for name, option in options.items()}
            command(kind(**given, progress=progress), **typed)

        _, *own = inspect.signature(command).parameters.values()
        parameters = [_parameter(option, fields[name].default) for name, option in options.items()]
        parameters += [each.replace(kind=each.KEYWORD_ONLY) for each in own]
        vars(parsed)["__signature__"] = inspect.Signature(parameters)
        parsed.__annotations__ = {each.name: each.annotation for each in parameters}
        return parsed

    return decorate
