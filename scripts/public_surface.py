"""What users may rely on, a line for each thing: Python names, commands, flags and routes."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer

import rackfit
import rackfit.testing
import rackfit_proto
from rackfit.cli import app
from rackfit.cli.errors import Status
from rackfit.client import Connection
from rackfit.specs import TaskFields
from rackfit.views.tasks import TaskRow
from rackfit.web.api import models
from rackfit.web.app import make_api
from rackfit_placer.core.view import NodeRow


def commands(command: Any = None, name: str = "rackfit") -> Iterator[tuple[str, Any]]:
    command = command or typer.main.get_command(app)
    yield name, command
    for inner_name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {inner_name}")


def flags(command: Any) -> list[Any]:
    return [each for each in command.params if each.param_type_name == "option"]


def _python(name: str, value: Any) -> Iterator[str]:
    yield name
    if inspect.isfunction(value):
        for position, parameter in enumerate(inspect.signature(value).parameters.values()):
            by_position = parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
            if parameter.name != "self":
                yield f"{name}({parameter.name}{f' at {position}' * by_position})"
    elif inspect.isclass(value) and value.__module__.startswith("rackfit."):
        for member, inner in vars(value).items():
            if member == "__init__" or not member.startswith("_"):
                yield from _python(f"{name}.{member}", inner)


def surface() -> list[str]:
    lines = [f"exit status {status.value} {status.name}" for status in Status]
    for module in rackfit, rackfit.testing, rackfit_proto:
        for name in module.__all__:
            lines += _python(f"{module.__name__}.{name}", getattr(module, name))
    lines += (f"rackfit.task({name})" for name in TaskFields.__annotations__)
    lines += (f"rackfit.AsyncClient.__init__({name})" for name in Connection.__annotations__)
    for name, command in commands():
        lines.append(name)
        lines += (f"{name} {f}" for each in flags(command) for f in each.opts + each.secondary_opts)
    for name, row in ("queue", TaskRow), ("nodes", NodeRow):
        lines += (f"rackfit {name} --json .{field}" for field in row._fields)
    for path, methods in make_api().openapi()["paths"].items():
        for method, route in methods.items():
            lines.append(name := f"{method.upper()} {path}")
            lines += (f"{name} {each['name']}" for each in route.get("parameters", ()))
    for model in vars(models).values():
        if inspect.isclass(model) and model.__module__ == models.__name__:
            lines += (f"HTTP {model.__name__}.{field}" for field in model.model_fields)
    return sorted(lines)
