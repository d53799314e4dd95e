"""hipBLASLt's kernels coming in, and tuned libraries going out. See docs/hipblaslt.md.

- In: `described` makes a record from a kernel's metadata, or else from what its `names` say, and
  `foreign` launches it as hipBLASLt's host would.
- Out: `custom` writes each tuned kernel again with TensileLite's ABI. `logic` lists them for a
  build from source, and `stock` merges their `records` into a copy of an installed library.
  `folder` puts all that in place.
"""
