"""Bring the reference page, the pinned public surface and the pinned protos up to date."""

import argparse
import subprocess
import sys
from pathlib import Path

from scripts.public_surface import surface
from scripts.reference import reference

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "docs" / "reference.md"
PINNED_SURFACE = ROOT / "tests" / "pinned" / "surface.txt"
PINNED_PROTOS = ROOT / "tests" / "pinned" / "protos.binpb"
BUF = Path(sys.executable).with_name("buf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--breaking", action="store_true", help="pin what breaks users, too")
    lines = surface()
    if not parser.parse_args().breaking:
        gone = sorted(set(PINNED_SURFACE.read_text().splitlines()) - set(lines))
        print(*(f"Gone: {line}\n" for line in gone), sep="", end="")
        if (
            subprocess.run([BUF, "breaking", "--against", PINNED_PROTOS], cwd=ROOT).returncode
            or gone
        ):
            sys.exit("That would break users. If it was never released, add --breaking.")
    REFERENCE.write_text(reference())
    PINNED_SURFACE.write_text("".join(f"{line}\n" for line in lines))
    build = [BUF, "build", "--exclude-source-info", "--output", PINNED_PROTOS]
    subprocess.run(build, cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
