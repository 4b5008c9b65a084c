"""The two command lines. A command imports what it needs only when it runs."""

import os

# Arrow's own allocator reserves a gigabyte of address space, which counts under `ulimit`.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
# Idle BLAS threads would spin for a tenth of a second, on cores that the clients need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
