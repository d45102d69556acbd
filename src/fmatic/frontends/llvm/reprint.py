"""A program that reads LLVM IR, verifies it, and prints it as LLVM does.

It runs in a process of its own, because LLVM answers some damaged files by ending the process. Its
arguments are the folder that holds llvmlite, and `text` or `bitcode`.
"""

import importlib
import sys

REFUSED = 3


def main(folder: str, form: str) -> int:
    sys.path.append(folder)
    llvm = importlib.import_module("llvmlite.binding")
    data = sys.stdin.buffer.read()
    try:
        module = llvm.parse_assembly(data.decode()) if form == "text" else llvm.parse_bitcode(data)
        module.verify()
    except RuntimeError as error:
        sys.stdout.buffer.write(str(error).encode())
        return REFUSED
    sys.stdout.buffer.write(str(module).encode())
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
