"""What the runtime assumes of CPython and NumPy, held against their own C headers."""

import ctypes
import re
import subprocess
import sysconfig
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import fmatic as fm
from fmatic.runtime.entry import native, objects
from tests.harness.needs import missing, require_tool

FIELDS = {
    "PyObject.ob_type": objects.TYPE,
    "PyVarObject.ob_size": objects.SIZE,
    "PyFloatObject.ob_fval": objects.VALUE,
    "PyComplexObject.cval": objects.VALUE,
    "PyCellObject.ob_ref": objects.VALUE,
    **{f"Py{name}ScalarObject.obval": objects.VALUE for name in ("Bool", "Half", "Long", "CFloat")},
    "PyTupleObject.ob_item": objects.TUPLE_ITEMS,
    "PyListObject.ob_item": objects.LIST_ITEMS,
    "PyTypeObject.tp_flags": objects._TYPE_FLAGS,
    "PyArrayObject_fields.data": objects.DATA,
    "PyArrayObject_fields.nd": objects.NDIM,
    "PyArrayObject_fields.dimensions": objects.SHAPE,
    "PyArrayObject_fields.strides": objects.STRIDES,
    "PyArrayObject_fields.descr": objects.DTYPE,
    "PyArrayObject_fields.flags": objects.FLAGS,
    "PyArray_Descr.kind": objects.IDENTITY,
    "PyArray_Descr.byteorder": objects.IDENTITY + 2,
    "PyArray_Descr.type_num": objects.IDENTITY + 4,
    "PyDataMem_Handler.version": native._Handler.version.offset,
    "PyDataMem_Handler.allocator.malloc": native._Handler.malloc.offset,
    "PyDataMem_Handler.allocator.realloc": native._Handler.realloc.offset,
    "PyDataMem_Handler.allocator.free": native._Handler.free.offset,
    "PyMemberDef.flags": objects._Member.flags.offset,
    "PyType_Spec.slots": objects._Spec.slots.offset,
}
CONSTANTS = {
    "NPY_ARRAY_C_CONTIGUOUS": objects.C_CONTIGUOUS,
    "NPY_ARRAY_F_CONTIGUOUS": objects.F_CONTIGUOUS,
    "NPY_ARRAY_ALIGNED": objects.ALIGNED,
    "NPY_ARRAY_WRITEABLE": objects.WRITEABLE,
    "NPY_ABI_VERSION": objects._NUMPY_ABI,
    "Py_TPFLAGS_BASETYPE": objects._BASETYPE,
    "Py_TPFLAGS_HAVE_VECTORCALL": objects._HAVE_VECTORCALL,
    "sizeof(PyMemberDef)": ctypes.sizeof(objects._Member),
    "sizeof(PyDataMem_Handler)": ctypes.sizeof(native._Handler),
}

pytestmark = pytest.mark.skipif(not objects.IS_CPYTHON, reason="calls stay in Python here")


def test_offsets_and_constants_are_those_of_the_headers():
    include = Path(sysconfig.get_path("include"))
    if not (include / "Python.h").exists():
        missing("Python's headers are not installed")
    offsets = {f"offsetof({name.replace('.', ', ', 1)})": at for name, at in FIELDS.items()}
    headers = "Python.h", "structmember.h", "numpy/arrayobject.h", "numpy/arrayscalars.h"
    lines = [f"#include <{header}>" for header in headers]
    lines += [f'_Static_assert({c} == {n}, "{c}");' for c, n in (offsets | CONSTANTS).items()]
    options = ["-fsyntax-only", "-w", "-x", "c", "-", f"-I{include}", f"-I{np.get_include()}"]
    command = [require_tool("clang"), *options]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_places_in_numpys_table_are_those_of_its_header():
    header = Path(np.get_include(), "numpy/__multiarray_api.h").read_text()
    for name, place in objects.NUMPY_API.items():
        assert int(re.search(rf"#define {name}\b[^#]*?PyArray_API\[(\d+)\]", header)[1]) == place


def test_a_call_keeps_the_arrays_of_a_list_that_another_thread_empties():
    """The entry only borrows its arguments, and a list may let go of its items."""

    @fm.kernel
    def wait(arrays, signals):
        signals[0] = 1
        while signals[int(arrays[0][0]) + 1] == 0:
            signals[int(arrays[0][1]) + 2] += 1
        return arrays[0]

    for _ in range(3):
        wait([np.zeros(2)], np.ones(3))
    arrays, signals, kept = [np.zeros(2)], np.zeros(3), []
    watched = weakref.ref(arrays[0])

    def empty():
        while not signals[0]:
            pass
        arrays.clear()
        kept.append(watched() is not None)
        signals[1] = 1

    other = threading.Thread(target=empty)
    other.start()
    answer = wait(arrays, signals)
    other.join()
    assert kept == [True] and answer is watched()
