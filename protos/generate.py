"""Write the Python modules for the protos: `python protos/generate.py [FOLDER]`."""

import re
import sys
from pathlib import Path

from grpc_tools import protoc

PROTOS = Path(__file__).resolve().parent
PACKAGE = Path("graphkiln/v1")
# protoc makes a module refuse any protobuf older than itself, though all that the module calls is in
# protobuf 4.21 too. The client must fit into other people's environments, and is tested on both ends of its range.
VERSION_CHECK = re.compile(r"^from google\.protobuf import runtime_version.*\n|^_runtime_version\.\w+\([^)]*\)\n", re.M)


def generate(folder: Path) -> None:
    sources = sorted((PROTOS / PACKAGE).glob("*.proto"))
    flags = [f"-I{PROTOS}", f"--python_out={folder}", f"--pyi_out={folder}"]
    if status := protoc.main(["protoc", *flags, *map(str, sources)]):
        sys.exit(status)
    for module in (folder / PACKAGE).glob("*_pb2.py"):
        module.write_text(VERSION_CHECK.sub("", module.read_text()))


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else PROTOS.parent / "client")
