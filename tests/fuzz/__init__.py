"""Random programs against independent oracles, and damaged input against the readers."""

import faulthandler

# Wasmtime traps by signals, so its handler must be installed after this one.
if not faulthandler.is_enabled():
    faulthandler.enable()
