"""How a host hands a kernel its arguments and its workgroups. `kinds` picks the ABI by name.

`plan.Abi` is the interface, and `own` is gemmsmith's way, with its `arguments`. `complex` is that
for complex types. The rest is TensileLite's, which `hosts` names: `fitting` turns a request into a
`signature` for one of the `releases` or refuses it, `stages` is the epilogue that goes with a
signature, `config` and `named` are what the host reads from the metadata, and `tensile` is the ABI
itself, with its `sharing` of K and its `totals`.
"""
