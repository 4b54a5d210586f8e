# /// script
# requires-python = ">=3.10,<3.13"
# # An old protoc on purpose: its code runs on every protobuf from 4.25 on, whichever a user's stack pins.
# dependencies = ["grpcio-tools==1.62.3", "mypy-protobuf==3.6.0"]
# ///
"""Writes the package's generated files: `uv run clients/python/generate.py [--check]`.

The gRPC stubs and the settings' type come from proto/, and the blocking classes from the asyncio ones.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet

HERE = Path(__file__).resolve().parent
HEADER = "# Written by generate.py from {}. Do not edit.\n# ruff: noqa\n# fmt: off\n"

SCALARS = {
    Field.TYPE_BOOL: "bool",
    Field.TYPE_DOUBLE: "float",
    Field.TYPE_STRING: "str",
    Field.TYPE_UINT32: "int",
    Field.TYPE_UINT64: "int",
}
# What deckhand/requests.py takes besides the proto's own type.
WIDER = {
    "env": "Mapping[str, str]",
    "header": "Mapping[str, str]",
    "extra_body": "Mapping[str, object]",
    "workdir": "PathLike[str]",
    "mount": "Sequence[str | PathLike[str]]",
}
TO_BLOCKING = {
    r'cast\("rpc\.\w+AsyncStub", (.*)\)': r"\1",
    r"\b(async|await) ": "",
    r"\bAsync(?=[A-Z])": "",
    r"\b__a(enter|exit)__": r"__\1__",
    r"\bdeckhand\.aio\b": "deckhand.sync",
    r"\bgrpc\.aio\b": "grpc",
}


def stubs(protos: Path) -> tuple[dict[str, str], FileDescriptorSet]:
    with tempfile.TemporaryDirectory() as out:
        descriptors = Path(out, "descriptors")
        plugins = [f"--{plugin}_out={out}" for plugin in ("python", "grpc_python")]
        plugins += [f"--{plugin}_out=quiet:{out}" for plugin in ("mypy", "mypy_grpc")]
        sources = sorted(str(path.relative_to(protos)) for path in protos.glob("deckhand/v1/*.proto"))
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_source_info"]
        subprocess.run([*protoc, f"-o{descriptors}", *plugins, *sources], cwd=protos, check=True)
        files = {str(path.relative_to(out)): path.read_text() for path in Path(out).rglob("*.py*")}
        return files, FileDescriptorSet.FromString(descriptors.read_bytes())


def settings(descriptors: FileDescriptorSet) -> str:
    proto = next(file for file in descriptors.file if file.name.endswith("/agent.proto"))
    at, message = next(found for found in enumerate(proto.message_type) if found[1].name == "RunSettings")
    comments = {tuple(place.path): place.leading_comments for place in proto.source_code_info.location}
    words = {
        f".{file.package}.{enum.name}": [
            value.name.removeprefix(enum.value[0].name.removesuffix("UNSPECIFIED")).lower().replace("_", "-")
            for value in enum.value[1:]
        ]
        for file in descriptors.file
        for enum in file.enum_type
    }
    lines = [
        "from collections.abc import Mapping, Sequence",
        "from os import PathLike",
        "from typing import Literal, TypedDict\n\n",
        "class Settings(TypedDict, total=False):",
        '    """How a run is done. What is left out or None keeps its default, or its earlier value."""\n',
    ]
    for index, field in enumerate(message.field):
        kind = f"Literal{words[field.type_name]}" if field.type == Field.TYPE_ENUM else SCALARS[field.type]
        kind = f"Sequence[{kind}]" if field.label == Field.LABEL_REPEATED else kind
        comment = comments[proto.MESSAGE_TYPE_FIELD_NUMBER, at, message.FIELD_FIELD_NUMBER, index]
        lines.append(f"    {field.name}: " + " | ".join(filter(None, [kind, WIDER.get(field.name), "None"])))
        lines.append(textwrap.indent(textwrap.fill(f'"""{" ".join(comment.split())}"""', 106), "    "))
    return HEADER.format("agent.proto") + "\n".join(lines) + "\n"


def blocking(source: Path) -> str:
    text = source.read_text()
    for pattern, replacement in TO_BLOCKING.items():
        text = re.sub(pattern, replacement, text)
    return HEADER.format(f"aio/{source.name}") + text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file would change")
    parser.add_argument("--protos", type=Path, default=HERE.parent.parent / "proto")
    args = parser.parse_args()
    src = HERE / "src"
    files, descriptors = stubs(args.protos)
    files["deckhand/settings.py"] = settings(descriptors)
    for name in ("batch.py", "client.py", "connection.py", "terminal.py"):
        files[f"deckhand/sync/{name}"] = blocking(src / "deckhand/aio" / name)
    stale = [name for name in files if not (src / name).is_file() or (src / name).read_text() != files[name]]
    if args.check and stale:
        sys.exit(f"out of date: {', '.join(sorted(stale))}; run `uv run clients/python/generate.py`")
    for name in stale:
        (src / name).write_text(files[name])


if __name__ == "__main__":
    main()
