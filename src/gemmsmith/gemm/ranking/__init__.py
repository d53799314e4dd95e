"""Which of the thousands of ways to divide a problem is fastest, without building any.

Every figure is a NumPy column with an element for each division. `order` takes the `listing` of the
tiles on a `shortlist`, and sorts it by the `estimate`. That takes what a workgroup's parts say it
`needs`, the `grid` of workgroups, their `stagger`, `traffic`, `code`, `iteration` and `stores`, and
some fitted `weights`.
"""
