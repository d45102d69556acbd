"""Windows 10 and later, through kernel32 and the Universal C Runtime that Python itself uses."""

from __future__ import annotations

import ctypes
import errno
import os
import sys
from collections.abc import Mapping
from ctypes import byref, c_size_t, c_uint32, c_void_p
from typing import Any, BinaryIO, ClassVar

from fmatic.machine.cpu import CACHE_LINE
from fmatic.runtime.platform.system import BRIEF_WAIT, FIRST, SECOND, CCall, Region, System

assert sys.platform == "win32"

import msvcrt  # noqa: E402

_MEM_COMMIT, _MEM_RESERVE, _MEM_RELEASE = 0x1000, 0x2000, 0x8000
_PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x04, 0x20
_INFINITE, _MOST_POSTS = 0xFFFF_FFFF, 0x7FFF_FFFF
_THIS_PROCESS, _THIS_TOKEN = c_void_p(-1), c_void_p(-4)
_TOKEN_USER, _TOKEN_OWNER = 1, 4
_FUNCTION_ENTRY = 12  # bytes
_STACK_GUARD = 32 << 10  # at a stack's end: guard pages, and room to report an overflow
_JOB_CPU_RATE, _RATE_CAPPED, _WHOLE_RATE = 15, 0x5, 10_000
_SE_FILE_OBJECT, _OWNER_SECURITY_INFORMATION = 1, 1

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_security = ctypes.WinDLL("advapi32")
_kernel.VirtualAlloc.restype = _kernel.CreateSemaphoreW.restype = c_void_p


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def _allocate(start: int | None, size: int, how: int) -> int:
    return _checked(
        _kernel.VirtualAlloc(c_void_p(start), c_size_t(size or 1), how, _PAGE_READWRITE)
    )


class _Allocation:
    """It holds what freeing needs, since a module's names may be gone by then."""

    def __init__(self, size: int, how: int) -> None:
        self.undo: list[tuple[Any, ...]] = []
        self.start = _allocate(None, size, how)
        self.undo.append((_kernel.VirtualFree, c_void_p(self.start), c_size_t(0), _MEM_RELEASE))

    def __del__(self) -> None:
        for function, *arguments in self.undo[::-1]:
            function(*arguments)


class Windows(System):
    calls: ClassVar[Mapping[str, CCall]] = {
        "post": CCall("ReleaseSemaphore", FIRST, 1, 0, zero_is_success=False),
        "wait": CCall("WaitForSingleObject", FIRST, _INFINITE),
        "try_wait": CCall("WaitForSingleObject", FIRST, 0),
        "brief_wait": CCall("WaitForSingleObject", FIRST, BRIEF_WAIT),
        "clock": CCall("_timespec64_get", FIRST, 1),
        "start_thread": CCall("CreateThread", 0, 0, FIRST, 0, 0, 0, zero_is_success=False),
        "yield": CCall("SwitchToThread"),
        "aligned_malloc": CCall("_aligned_malloc", FIRST, CACHE_LINE),
        "aligned_calloc": CCall("_aligned_recalloc", 0, FIRST, SECOND, CACHE_LINE),
        "aligned_realloc": CCall("_aligned_realloc", FIRST, SECOND, CACHE_LINE),
        "aligned_free": CCall("_aligned_free", FIRST),
    }

    def __init__(self) -> None:
        self._libraries = ctypes.pythonapi, ctypes.CDLL("ucrtbase"), _kernel

    @property
    def machine(self) -> str:
        """An x86 Python that Windows on Arm emulates runs x86 code."""
        return "x86_64" if "AMD64" in sys.version else "Windows on Arm"

    @property
    def libraries(self) -> tuple[ctypes.CDLL, ...]:
        return self._libraries

    def symbol(self, name: str) -> int | None:
        """The C library has some standard functions, such as `hypotf`, only after an underscore."""
        return super().symbol(name) or super().symbol("_" + name)

    def map_code(self, image: bytes, function_table: int | None = None) -> Region:
        memory = _Allocation(len(image), _MEM_RESERVE | _MEM_COMMIT)
        start, size = c_void_p(memory.start), c_size_t(len(image) or 1)
        ctypes.memmove(start, image, len(image))
        _checked(_kernel.VirtualProtect(start, size, _PAGE_EXECUTE_READ, byref(c_uint32())))
        _kernel.FlushInstructionCache(_THIS_PROCESS, start, size)
        if function_table is not None:
            table = c_void_p(memory.start + function_table)
            count = (len(image) - function_table) // _FUNCTION_ENTRY
            if not _kernel.RtlAddFunctionTable(table, count, start) & 0xFF:  # gives a byte
                raise OSError(errno.ENOMEM, "cannot register the code for unwinding")
            memory.undo.append((_kernel.RtlDeleteFunctionTable, table))
        return Region(memory, memory.start, len(image))

    def reserve(self, size: int) -> Region:
        memory = _Allocation(size, _MEM_RESERVE)
        return Region(memory, memory.start, size)

    def commit(self, region: Region, size: int) -> None:
        _allocate(region.start, size, _MEM_COMMIT)

    def stack_bounds(self) -> tuple[int, int]:
        bottom, top = c_size_t(), c_size_t()
        _kernel.GetCurrentThreadStackLimits(byref(bottom), byref(top))
        return bottom.value + _STACK_GUARD, top.value

    def semaphore(self) -> int:
        return _checked(_kernel.CreateSemaphoreW(None, 0, _MOST_POSTS, None))

    def usable_cores(self) -> int:
        """A mask covers one group of 64 processors, so one that leaves none out is no limit."""
        cores = limit = super().usable_cores()
        mine, every = c_size_t(), c_size_t()
        _kernel.GetProcessAffinityMask(_THIS_PROCESS, byref(mine), byref(every))
        if mine.value not in (0, every.value):
            limit = mine.value.bit_count()
        control = (c_uint32 * 2)()
        _kernel.QueryInformationJobObject(None, _JOB_CPU_RATE, control, 8, None)
        flags, rate = control
        if flags & _RATE_CAPPED == _RATE_CAPPED:
            limit = min(limit, -(-cores * int(rate) // _WHOLE_RATE))
        return max(limit, 1)

    def cache_root(self) -> str:
        return os.environ.get("LOCALAPPDATA", "")

    def open_own(self, path: str) -> BinaryIO:
        """It belongs to this user, or to the group that owns what the user makes."""
        file = open(path, "rb")  # noqa: SIM115
        if not _is_own(msvcrt.get_osfhandle(file.fileno())):
            file.close()
            raise PermissionError(errno.EACCES, "another user may have written it", path)
        return file


def _is_own(file: int) -> bool:
    owner, descriptor = c_void_p(), c_void_p()
    wanted = _SE_FILE_OBJECT, _OWNER_SECURITY_INFORMATION, byref(owner), None, None, None
    if _security.GetSecurityInfo(c_void_p(file), *wanted, byref(descriptor)):
        return False
    answer = (c_void_p * 16)()  # starts with a pointer to a SID, which lies further on
    room = answer, ctypes.sizeof(answer), byref(c_uint32())
    is_own = bool(owner) and any(
        _security.GetTokenInformation(_THIS_TOKEN, kind, *room)
        and _security.EqualSid(owner, c_void_p(answer[0]))
        for kind in (_TOKEN_USER, _TOKEN_OWNER)
    )
    _kernel.LocalFree(descriptor)
    return is_own
