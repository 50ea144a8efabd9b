"""The `rackfit` command. Each command imports what it needs, so that the others start quickly."""

import typer

from rackfit.cli import agent, controls, importing, logs, qos, services, usage
from rackfit.cli.errors import reporting_errors

app = typer.Typer(
    help="Placement and quota for shared CPU and GPU fleets, on Apache Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

logs.add_to(app)
services.add_to(app)
for command in usage.usage, agent.agent:
    app.command()(reporting_errors(command))
app.command("import")(reporting_errors(importing.import_listing))
app.add_typer(qos.app, name="qos")
controls.add_to(app)
