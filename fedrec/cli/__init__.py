"""The commands that read or serve a run. They import no Flower and no TensorFlow."""

import os

# Arrow's own allocator reserves a gigabyte of address space, which counts under `ulimit`.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
# Idle BLAS threads would spin for a tenth of a second, on cores that the clients need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
