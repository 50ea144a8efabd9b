"""Hatch's hook for the wheel: it adds the compiled placer, if this machine can compile it."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def wish():
    """1: compile or fail. 0: never compile. Empty: compile where that can be done."""
    if (given := os.environ.get("RACKFIT_COMPILE", "")) not in ("", "0", "1"):
        raise ValueError(f"RACKFIT_COMPILE is {given!r}; it must be 1, 0 or empty.")
    return given


def has_compiler():
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "")
    header = Path(sysconfig.get_path("include"), "Python.h")
    return bool(compiler and shutil.which(compiler[0])) and header.exists()


def compiles():
    return wish() == "1" or (wish() == "" and has_compiler())


class CompileThePlacer(BuildHookInterface):
    def dependencies(self):
        return self.config["needs"] if compiles() else []

    def initialize(self, version, build_data):
        if version == "editable" or not compiles():
            return
        self._scratch = tempfile.TemporaryDirectory()
        folder = Path(self._scratch.name)
        for package in self.build_config.packages:
            shutil.copytree(Path(self.root, package), folder / Path(package).name)
        script = Path(self.root, "scripts", "compile_placer.py")
        if subprocess.run([sys.executable, script], cwd=folder).returncode:
            if wish() == "1":
                raise RuntimeError("The placer could not be compiled, and RACKFIT_COMPILE is 1.")
            self.app.display_warning("The placer could not be compiled, so it stays plain Python.")
            return
        shutil.rmtree(folder / "build")
        extensions = folder.rglob(f"*{sysconfig.get_config_var('EXT_SUFFIX')}")
        build_data["force_include"] |= {
            str(e): e.relative_to(folder).as_posix() for e in extensions
        }
        build_data.update(pure_python=False, infer_tag=True)
