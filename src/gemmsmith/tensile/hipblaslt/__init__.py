"""hipBLASLt's kernels coming in, and tuned libraries going out. See docs/hipblaslt.md.

- In: `described` makes a record from a kernel's metadata, or else from what its `names` say, and
  `foreign` launches it as hipBLASLt's host would.
- Out: `custom` writes each tuned kernel again with TensileLite's ABI. `logic` lists them for a
  build from source, and `stock` merges their `records` into a copy of an installed library, whose
  release shows in its `dialects`. `folder` puts all that in place.

With `GEMMSMITH_TENSILE_KERNELS=one.s:other.co`, the tests launch TensileLite's kernels and ours
from the same argument bytes. That gave equal results for 11 kernels on four targets, under all
three versions of the header. Outside the project, at hipBLASLt's commit 7d9fb683, TensileLite's
Python derived the right tile and workgroup for 300 random plans and accepted an export of 8
kernels. Its C++ host picked our kernels from lazy and non-lazy merges for the tuned sizes only, and
the arguments and grids that it computed gave NumPy's result on the emulator. So did those of
ROCm 6.4.2's host, also for Stream-K and bias gradients. Later releases were only read.
"""
