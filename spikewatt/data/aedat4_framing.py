"""Checks the framing of an AEDAT 4 file before Faery decodes it.

Faery trusts the header's FlatBuffer and each packet's size: a damaged one aborts the process, or takes
gigabytes.
"""

import struct
from pathlib import Path

from spikewatt import limits
from spikewatt.data.recording import cut_short

_MAGIC_BYTES = 14
_PACKET = struct.Struct("<II")  # its track and its size
_TRACKS = 1024


def _table_position(header: bytes) -> int:
    """Where the file's last part, its table of packets, starts. It is -1 in a file that was never closed."""

    def number(kind: str, at: int) -> int:
        if at < 0:
            raise ValueError("its header points outside itself")
        return struct.unpack_from(f"<{kind}", header, at)[0]

    root = number("I", 0)
    fields = root - number("i", root)  # their offsets: the compression, the position and the description
    position_offset, description_at = number("H", fields + 6), root + number("H", fields + 8)
    description_at += number("I", description_at)
    (description,) = struct.unpack_from(f"{number('I', description_at)}s", header, description_at + 4)
    description.decode()  # it must be UTF-8
    return number("q", root + position_offset) if position_offset else -1


def require_sound(path: Path) -> None:
    """Raise a UserError if the file is cut short, and another error if it is damaged."""
    size = path.stat().st_size
    with path.open("rb", buffering=0) as file:
        file.seek(_MAGIC_BYTES)
        length = int.from_bytes(file.read(4), "little")
        header = file.read(min(length, 8 * limits.TEXT_BYTES))
        at = _MAGIC_BYTES + 4 + length
        if at > size and b"</dv>" not in header:  # the end of its description
            raise cut_short(path, "it ends inside its header")
        if at > size:
            raise ValueError("its header has a wrong length")
        table = _table_position(header)
        while at != table and at + _PACKET.size <= size:
            file.seek(at)
            track, packet_size = _PACKET.unpack(file.read(_PACKET.size))
            if track >= _TRACKS or 0 <= table < at + _PACKET.size + packet_size:
                raise ValueError(f"there is no packet at byte {at:,}")
            at += _PACKET.size + packet_size
    if at > size or table > size:
        raise cut_short(path, "it ends before its last packet does")
