"""WebAssembly: validates and decodes a module, and translates its functions one by one."""
