"""Where the accumulators go: through the epilogue to D, or first to a workspace. Start at `sink`.

A `walk` takes the accumulators one of their `columns` at a time through the epilogue's `stages`.
Those reach their tensors through `access`, `optional` and `staging`, compute with `arithmetic`, and
gather `totals`. Accumulators pass between threads through LDS in `exchange`, and between workgroups
in `partials`, `gathering` and `owning`.
"""
