from rackfit.cli import app

app(prog_name="rackfit")
