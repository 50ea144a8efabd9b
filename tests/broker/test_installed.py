"""rackfit, installed outside the checkout, does what the README and the tutorial show."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import urllib.request
import venv
import zipfile
from contextlib import ExitStack
from functools import cache

import pytest

from harness.events import ROOT, needs_shared
from rackfit.local.broker import free_port
from tests.property.digests import digest
from tests.support.pages import assert_printed, session
from tests.support.sizes import sized

pytestmark = pytest.mark.timeout(sized(900, 3600))


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder)
    return folder


def pip(environment, *arguments, compiler=True):
    """The C is not optimised unless the run is thorough, which halves the wait."""
    python = environment / "bin" / "python"
    variables = {"RACKFIT_COMPILE": "", "MYPYC_OPT_LEVEL": sized("0", "1")}
    variables |= {} if compiler else {"CC": "no-such-compiler"}
    command = [sys.executable, "-m", "pip", f"--python={python}", "-q", *arguments]
    subprocess.run(command, check=True, env=os.environ | variables)


def install(environment, source, compiler):
    pip(environment, "uninstall", "--yes", "rackfit")
    pip(environment, "install", "--no-compile", source, compiler=compiler)
    version = subprocess.check_output([environment / "bin" / "rackfit", "--version"], text=True)
    assert version.endswith("(compiled)\n" if compiler else "(plain Python)\n")


@pytest.fixture(scope="module")
def wheel_built(environment, tmp_path_factory):
    @cache
    def build(compiler):
        if compiler and not shutil.which("cc") and not os.environ.get("CI"):
            pytest.skip("there is no C compiler")
        folder = tmp_path_factory.mktemp("wheel")
        pip(environment, "wheel", "--no-deps", f"--wheel-dir={folder}", ROOT, compiler=compiler)
        (wheel,) = folder.glob("*.whl")
        return wheel

    return build


@pytest.fixture(scope="module")
def on_the_compiled_build(wheel_built, tmp_path_factory):
    """Runs this environment's Python, with the wheel's packages in the place of the checkout's."""
    folder = tmp_path_factory.mktemp("compiled")
    with zipfile.ZipFile(wheel_built(True)) as packed:
        packed.extractall(folder)

    def python(*arguments):
        variables = os.environ | {"PYTHONPATH": str(folder)}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "compiled" in python("-m", "rackfit", "--version")
    return python


def follow(page, environment, folder):
    """Runs the page's commands as they are written. Gives the tasks that the web page lists."""
    port, web_port = free_port(), free_port()
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")} | {
        "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "RACKFIT_BOOTSTRAP": f"127.0.0.1:{port}",
        "RACKFIT_PORT": str(port),
        "RACKFIT_GRPC_PORT": "0",
        "RACKFIT_WEB_PORT": str(web_port),
    }
    where = {"cwd": folder, "env": variables, "text": True, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        for command, shown in [("rackfit examples", []), *session(page)]:
            if command == "rackfit up":
                up = stack.enter_context(subprocess.Popen(shlex.split(command), **where))
                stack.callback(up.terminate)
                output = up.stdout.readline() + up.stdout.readline()
            elif command.endswith(" &"):
                shell, output = ["bash", "-c", f"exec {command.removesuffix(' &')}"], ""
                stack.callback(stack.enter_context(subprocess.Popen(shell, **where)).terminate)
            else:
                shell = ["bash", "-o", "pipefail", "-c", command]
                output = subprocess.run(shell, check=True, **where).stdout
            assert_printed(shown, output)
        get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        url, static = f"http://127.0.0.1:{web_port}", ROOT / "client/rackfit/web/static"
        assert get(f"{url}/").read() == (static / "index.html").read_bytes()
        for file in (each for each in static.rglob("*") if each.is_file()):
            assert get(f"{url}/static/{file.relative_to(static)}").read() == file.read_bytes()
        assert "/api/v1/tasks" in json.load(get(f"{url}/api/openapi.json"))["paths"]
        return [task["task"] for task in json.load(get(f"{url}/api/v1/tasks"))["items"]]


@pytest.mark.parametrize("compiler", sized([True], [True, False]))
def test_the_tutorial_from_a_wheel(environment, wheel_built, compiler, tmp_path):
    wheel = wheel_built(compiler)
    with zipfile.ZipFile(wheel) as packed:
        protos = {f"rackfit_proto/{each.name}" for each in ROOT.glob("shared/proto/*/*.proto")}
        assert {"rackfit/py.typed", "rackfit_proto/py.typed", *protos} <= set(packed.namelist())
    install(environment, wheel, compiler)
    assert follow("docs/tutorial.md", environment, tmp_path) == []


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
@pytest.mark.parametrize("compiler", sized([False], [False, True]))
def test_the_readme_from_a_git_url(environment, compiler, tmp_path):
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    install(environment, f"git+{ROOT.as_uri()}@{head}", compiler)
    assert "hello" in follow("README.md", environment, tmp_path)


def test_both_builds_give_the_same_bytes(on_the_compiled_build):
    seeds = range(sized(10, 1000))
    compiled = on_the_compiled_build("-m", "tests.property.digests", "0", str(seeds[-1]))
    plain = [digest(seed) for seed in seeds]
    assert compiled.split()[1::2] == plain
    assert len(set(plain)) == len(seeds)


@needs_shared
def test_the_cases_hold_on_the_compiled_build(on_the_compiled_build):
    summary = on_the_compiled_build("-m", "pytest", "-q", "tests/placer/test_cases.py")
    assert "skipped" not in summary
