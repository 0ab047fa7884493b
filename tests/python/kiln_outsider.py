"""Reads and writes .kiln files from docs/kiln-format.md and proto/ alone, with Google's protobuf library."""

import ctypes
import ctypes.util
import functools
import struct
import subprocess
from pathlib import Path

from google.protobuf import descriptor_pb2, message_factory

SCHEMA = Path(__file__).parents[2] / "proto" / "kiln.proto"
MAGIC = b"\x89KILN\r\n\x1a"

_xxh3 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
_xxh3.argtypes, _xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64


@functools.cache
def messages():
    command = ["protoc", f"--proto_path={SCHEMA.parent}", "--descriptor_set_out=/dev/stdout", SCHEMA.name]
    files = descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(command))
    return message_factory.GetMessages(files.file)


def sections_of(data):
    magic, version, count = struct.unpack_from("<8sII", data)
    assert (magic, version) == (MAGIC, 1)
    table = struct.iter_unpack("<8sQQQ", data[16 : 16 + 32 * count])
    return {name.rstrip(b"\0").decode(): data[offset : offset + size] for name, offset, size, _ in table}


def file_of(sections, version=1):
    front, rest = struct.pack("<8sII", MAGIC, version, len(sections)), b""
    start = 16 + 32 * len(sections) + 8
    for name, content in sections.items():
        rest += bytes(-(start + len(rest)) % 64)
        front += struct.pack(
            "<8sQQQ", name.encode(), start + len(rest), len(content), _xxh3(content, len(content))
        )
        rest += content
    return front + struct.pack("<Q", _xxh3(front, len(front))) + rest


def manifest_of(path):
    return messages()["tensorkiln.Graph"].FromString(sections_of(path.read_bytes())["manifest"])


def edit_manifest(path, change):
    """Calls `change` on the manifest, and writes it back with correct checksums."""
    manifest = manifest_of(path)
    change(manifest)
    path.write_bytes(file_of({**sections_of(path.read_bytes()), "manifest": manifest.SerializeToString()}))


def notes_of(path):
    return messages()["tensorkiln.Program"].FromString(sections_of(path.read_bytes())["program"])
