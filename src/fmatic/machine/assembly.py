"""What GNU assembly text has in common on every CPU."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator

from fmatic.ir import remarks
from fmatic.ir.core import Op

_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Assemblers disagree on escapes, `@` starts a version or a relocation, and `.` and `%` start their
# own names for sections, labels and registers.
_UNWRITABLE = re.compile(r'["\\@\x00-\x1f\x7f\ud800-\udfff]|^[.%]|^$')
_ROW = 32


def symbol(name: str) -> str:
    """A function's name for the linker: its own, unless assemblers cannot spell that."""
    if not _UNWRITABLE.search(name):
        return name
    checksum = zlib.crc32(name.encode(errors="surrogatepass"))
    return f"fmatic_{re.sub('[^A-Za-z0-9]', '_', name)}_{checksum:08x}"


def quoted(symbol: str) -> str:
    """A symbol as a directive or label spells it."""
    return symbol if _PLAIN.fullmatch(symbol) else f'"{symbol}"'


def data_lines(data: bytes) -> Iterator[str]:
    """Directives for `data` on a little-endian machine."""
    directive, size = (".byte", 1) if len(data) % 4 else (".long", 4)
    for start in range(0, len(data), _ROW):
        row = data[start : start + _ROW]
        items = [f"0x{row[at : at + size][::-1].hex()}" for at in range(0, len(row), size)]
        yield f"\t{directive} {', '.join(items)}"


def traced(line: str, origin: Op | None) -> str:
    """`line`, which a report can now trace back to the source."""
    remarks.record(remarks.Remark("instruction", line, origin.location if origin else None))
    return line
