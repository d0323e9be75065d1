"""Facts about this machine, read under ROCKLING_SYSROOT."""
