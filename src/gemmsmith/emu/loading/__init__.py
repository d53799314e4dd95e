"""From a file's bytes to a `CodeObject` and its `Kernel`s. Start at `codeobject`.

`elf` reads the container, `kernel` a descriptor with its metadata, and `lines` the line tables.
`bundle` takes code objects out of what hipcc writes, and `names` finds kernels by their C++ names.
"""
