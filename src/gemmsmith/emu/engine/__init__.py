"""Who runs when. From the outside in:

- `device` is one run. It takes workgroups from each launch's `dispatch`, a `cohort` at a time.
- A cohort holds the registers (first set by `startup`), LDS and `barriers` of its workgroups.
- Its `scheduler` steps batches of `waves`, and asks `spinning` whether a loop gets anywhere.
"""
