"""Write the Python modules for the protos: `python protos/generate.py [FOLDER]`.

The Open Inference Protocol becomes a descriptor set instead, in the `server` folder beside that one.
"""

import re
import sys
from pathlib import Path

from grpc_tools import protoc

PROTOS = Path(__file__).resolve().parent
PACKAGE = Path("graphkiln/v1")
INFERENCE = Path("server/graphkiln_server/service/kserve/inference.binpb")
# protoc makes a module refuse any protobuf older than itself, though all that the module calls is in
# protobuf 4.21 too. The client must fit into other people's environments, and is tested on both ends of its range.
VERSION_CHECK = re.compile(r"^from google\.protobuf import runtime_version.*\n|^_runtime_version\.\w+\([^)]*\)\n", re.M)


def compile_protos(package: Path, *flags: str) -> None:
    sources = sorted((PROTOS / package).glob("*.proto"))
    if status := protoc.main(["protoc", f"-I{PROTOS}", *flags, *map(str, sources)]):
        sys.exit(status)


def generate(folder: Path) -> None:
    descriptors = folder.resolve().parent / INFERENCE
    descriptors.parent.mkdir(parents=True, exist_ok=True)
    compile_protos(Path("inference"), f"--descriptor_set_out={descriptors}")
    compile_protos(PACKAGE, f"--python_out={folder}", f"--pyi_out={folder}")
    for module in (folder / PACKAGE).glob("*_pb2.py"):
        module.write_text(VERSION_CHECK.sub("", module.read_text()))


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else PROTOS.parent / "client")
