"""Running compiled code from Python."""

import time

IMPORTED_AT = time.time()  # a source file changed since then may not be the one that is running
