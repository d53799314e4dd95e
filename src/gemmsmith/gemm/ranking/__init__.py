"""Which of the thousands of ways to divide a problem is fastest, without building any.

Every figure is a NumPy column with an element for each division. `order` lists and sorts them by
the `estimate`, which takes what a workgroup's parts say it `needs`, the `grid` of workgroups, their
`traffic`, their `code`, an `iteration`, their `stores` and some fitted `weights`.
"""
