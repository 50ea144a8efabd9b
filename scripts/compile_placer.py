"""Compiles the placer's core with mypyc, where it lies. Run it in a folder of rackfit's packages.

The wheel's build hook does so in a scratch copy. Nothing is compiled in the checkout, where an
extension would hide every later change to its source.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mypyc.build import mypycify
from setuptools import setup
from setuptools.command.build_ext import build_ext

# These run seldom, or spend their time in numpy, so compiling them would only lengthen the install.
LEFT_PLAIN = (
    "rackfit_placer/gateway.py",
    "rackfit_placer/readings.py",
    "rackfit_placer/core/checks.py",
    "rackfit_placer/core/snapshots.py",
    "rackfit_placer/core/fleet/best_fit.py",
    "rackfit_placer/core/handlers/adoption.py",
    "rackfit_placer/core/handlers/amending.py",
    "rackfit_placer/core/handlers/permissions.py",
    "rackfit_placer/core/handlers/inline.py",
    "rackfit_placer/core/handlers/pool_events.py",
    "rackfit_placer/core/model/card_requests.py",
    "rackfit_placer/core/pool/operations.py",
    "rackfit_placer/core/tasks/transitions.py",
    "rackfit_placer/core/scheduling/evicting.py",
    "rackfit_placer/core/scheduling/victims.py",
    "rackfit_placer/core/policies/plain_nodes.py",
    "rackfit_placer/core/quota/account_rules.py",
    "rackfit_placer/core/scheduling/prospects.py",
    "rackfit_placer/core/view",
)


def modules():
    return sorted(
        str(path)
        for path in Path("rackfit_placer").rglob("*.py")
        if path.name != "__init__.py" and not any(map(path.is_relative_to, LEFT_PLAIN))
    )


class BuildOnAllCores(build_ext):
    """Nearly all the code is one extension, and setuptools compiles its files one by one."""

    def build_extensions(self):
        compile_files = self.compiler.compile

        def compile_each(sources, **options):
            with ThreadPoolExecutor(os.cpu_count()) as threads:
                compiled = threads.map(lambda each: compile_files([each], **options), sources)
                return [path for paths in compiled for path in paths]

        self.compiler.compile = compile_each
        super().build_extensions()


if __name__ == "__main__":
    setup(
        name="rackfit",
        packages=[],
        ext_modules=mypycify(
            ["--ignore-missing-imports", "--follow-imports=silent", *modules()],
            opt_level=os.environ.get("MYPYC_OPT_LEVEL", "1"),
            debug_level="0",
            multi_file=True,
            group_name="rackfit_placer",
        ),
        cmdclass={"build_ext": BuildOnAllCores},
        script_args=["--quiet", "build_ext", "--inplace"],
    )
