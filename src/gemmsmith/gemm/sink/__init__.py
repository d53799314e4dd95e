"""Where the accumulators go: through the epilogue to D, or first to a workspace. Start at `sink`.

It takes the accumulators one of their `columns` at a time and runs the epilogue's `stages` on them.
Those reach their tensors through `access`, `optional` and `staging`, compute with `arithmetic`, and
gather `totals`. Accumulators pass between threads through LDS in `exchange`, and between workgroups
in `partials`, `gathering` and `owning`.
"""
