"""Memory: the two spaces, and the instructions that reach them. Start at `access`.

- The spaces are `vram` and `lds`, which also call the race checks.
- `smem`, `ds`, `buffers` (with `descriptors`), `flat` and `tensor` work out an encoding's
  addresses. `transfer` moves the data, with `atomics` and `transposes`.
- `scopes` and `caches` say what other workgroups can see. `permutes` touches no memory.
"""
