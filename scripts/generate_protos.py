"""Generate Python code and type stubs from the .proto files, beside them or in a given folder."""

import subprocess
import sys
from pathlib import Path

PROTO_ROOT = Path(__file__).resolve().parents[1] / "shared" / "proto"


def generate(out: Path) -> None:
    protos = sorted(PROTO_ROOT.glob("rackfit_proto/*.proto"))
    with_services = [path for path in protos if "\nservice " in path.read_text()]
    plugins = Path(sys.executable).parent
    passes = (protos, ("python", "mypy")), (with_services, ("grpc_python", "mypy_grpc"))
    for files, generators in passes:
        subprocess.run(
            [
                *(sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={PROTO_ROOT}"),
                f"--plugin=protoc-gen-mypy={plugins / 'protoc-gen-mypy'}",
                f"--plugin=protoc-gen-mypy_grpc={plugins / 'protoc-gen-mypy_grpc'}",
                *(f"--{generator}_out={out}" for generator in generators),
                *files,
            ],
            check=True,
        )


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else PROTO_ROOT)
