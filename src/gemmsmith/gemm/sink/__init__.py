"""Where the sums go: through the epilogue to D, or first to a workspace. Start at `sink`.

It takes the sums a `window` at a time and runs the epilogue's `stages` on them. Those reach their
tensors through `access` and `optional`, compute with `arithmetic`, and gather `totals`. Sums pass
between threads through LDS in `exchange`, and between workgroups in `partials`.
"""
