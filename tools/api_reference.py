"""Prints docs/reference.md, from the comments of the .proto files.

usage: api_reference.py PROTO_FOLDER
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2

PACKAGE = "acceld.v1"
FILES = (
    "service",
    "session",
    "command",
    "image",
    "video",
    "handles",
    "program",
    "tensor",
    "timing",
    "device",
    "saved",
    "cluster",
    "error",
)
Place = tuple[int, ...]

# Field numbers in descriptor.proto, by which a comment's place is given.
FILE_MESSAGES, FILE_ENUMS, FILE_SERVICES, FILE_SYNTAX = 4, 5, 6, 12
MEMBERS, NESTED_MESSAGES, NESTED_ENUMS, ONEOFS = 2, 3, 4, 8


def link(type_name: str) -> str:
    if not type_name.startswith(f".{PACKAGE}."):
        return f"`{type_name[1:]}`"
    name = type_name.removeprefix(f".{PACKAGE}.")
    return f"[{name}](#{name.lower().replace('.', '')})"


def type_of(field: Any) -> str:
    scalar = str(descriptor_pb2.FieldDescriptorProto.Type.Name(field.type))
    return link(field.type_name) if field.type_name else scalar.removeprefix("TYPE_").lower()


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else "It has no fields."


class Page:
    """The paragraphs for one file."""

    def __init__(self, file: Any) -> None:
        self.file = file
        self.comments: dict[Place, str] = {
            tuple(place.path): place.leading_comments for place in file.source_code_info.location
        }

    def prose(self, place: Place) -> str:
        lines = [line[1:] for line in self.comments.get(place, "").splitlines()]
        indented = any(line.startswith(" ") for line in lines)
        return "\n".join(["```", *lines, "```"] if indented else lines)

    def cell(self, place: Place) -> str:
        return " ".join(self.comments.get(place, "").split()).replace("|", "\\|")

    def paragraphs(self) -> Iterator[str]:
        yield f"## {Path(self.file.name).name}"
        yield self.prose((FILE_SYNTAX,))
        for index, service in enumerate(self.file.service):
            yield from self.service(service, (FILE_SERVICES, index))
        for index, message in enumerate(self.file.message_type):
            yield from self.message(message, message.name, (FILE_MESSAGES, index))
        for index, enum in enumerate(self.file.enum_type):
            yield from self.enum(enum, enum.name, (FILE_ENUMS, index))

    def service(self, service: Any, place: Place) -> Iterator[str]:
        yield self.prose(place)
        rows = [
            [
                f"`{method.name}`",
                "stream of " * method.client_streaming + link(method.input_type),
                "stream of " * method.server_streaming + link(method.output_type),
                self.cell((*place, MEMBERS, index)),
            ]
            for index, method in enumerate(service.method)
        ]
        yield table(["Method", "Takes", "Gives", ""], rows)

    def message(self, message: Any, name: str, place: Place) -> Iterator[str]:
        yield f"### {name}"
        yield self.prose(place)
        rows = [self.field(message, index, place) for index in range(len(message.field))]
        yield table(["Field", "Type", ""], rows)
        for index, oneof in enumerate(message.oneof_decl):
            if comment := self.cell((*place, ONEOFS, index)):
                yield f"`{oneof.name}`: {comment}"
        for index, nested in enumerate(message.nested_type):
            if not nested.options.map_entry:
                yield from self.message(
                    nested, f"{name}.{nested.name}", (*place, NESTED_MESSAGES, index)
                )
        for index, enum in enumerate(message.enum_type):
            yield from self.enum(enum, f"{name}.{enum.name}", (*place, NESTED_ENUMS, index))

    def field(self, message: Any, index: int, place: Place) -> list[str]:
        field = message.field[index]
        maps = {each.name: each for each in message.nested_type if each.options.map_entry}
        if entry := maps.get(field.type_name.rpartition(".")[2]):
            kind = "map of " + " to ".join(map(type_of, entry.field))
        elif field.label == field.LABEL_REPEATED:
            kind = f"repeated {type_of(field)}"
        elif field.proto3_optional:
            kind = f"optional {type_of(field)}"
        elif field.HasField("oneof_index"):
            kind = f"{type_of(field)}, one of `{message.oneof_decl[field.oneof_index].name}`"
        else:
            kind = type_of(field)
        return [f"`{field.name}` = {field.number}", kind, self.cell((*place, MEMBERS, index))]

    def enum(self, enum: Any, name: str, place: Place) -> Iterator[str]:
        yield f"### {name}"
        yield self.prose(place)
        rows = [
            [f"`{value.name}` = {value.number}", self.cell((*place, MEMBERS, index))]
            for index, value in enumerate(enum.value)
        ]
        yield table(["Value", ""], rows)


def main() -> None:
    folder = Path(sys.argv[1])
    sources = (folder / PACKAGE.replace(".", "/")).glob("*.proto")
    with tempfile.NamedTemporaryFile() as out:
        flags = [f"-I{folder}", "--include_source_info", f"--descriptor_set_out={out.name}"]
        subprocess.run(["protoc", *flags, *sources], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(out.read()).file
    paragraphs = [
        "# API reference",
        f"`./dev lint --fix` generates this page from the .proto files of `{PACKAGE}`.\n"
        "[api.md](api.md) has the rules that span them.",
    ]
    for file in sorted(files, key=lambda file: FILES.index(Path(file.name).stem)):
        paragraphs += Page(file).paragraphs()
    print("\n\n".join(filter(None, paragraphs)))


if __name__ == "__main__":
    main()
