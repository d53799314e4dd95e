"""From a code object back to assembly, which `opt` can then work on. Start at `listing`.

`functions` decodes the code and finds what it refers to, `data` prints the variables, and
`descriptor` a kernel's directives.
"""
