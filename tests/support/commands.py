"""The command line, parsed and not run."""

import typer

from rackfit.cli import app


def parse(arguments):
    """The command and its parameters. Raises for a word that the command would not take."""
    command, arguments = typer.main.get_command(app), list(arguments)
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    return command, command.make_context(command.name, arguments).params
