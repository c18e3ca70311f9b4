import subprocess
import sys

# In a process of its own, where no other test has run a kernel.
UNREADY = """
import sys
from numba.core.dispatcher import Dispatcher
from birchstream.methods.warmup import compile_kernels

compile_kernels()
modules = [module for name, module in sys.modules.items() if name.startswith("birchstream.")]
kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}
outer = [kernel for kernel in kernels if not kernel.targetoptions.get("no_cpython_wrapper")]
assert len(outer) > 10
print(*[kernel.__name__ for kernel in outer if not kernel.signatures], end="")
"""


def test_every_kernel_that_python_calls_is_compiled():
    assert subprocess.check_output([sys.executable, "-c", UNREADY], text=True) == ""
