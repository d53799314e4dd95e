"""Waits and hazards on every path through a kernel, with no launch. See docs/checker.md.

Start at `proof`. `graph` finds the paths, with the help of the scalar `constants` on them, and
`flow` carries a state along them until nothing changes. The states are the running checker's own:
`waits` carries `checks.queues`, and `hazards` the watchers of `emu.hazards`. `reading` decodes each
distinct instruction once, however many kernels hold it, and `conditions` rules out paths that
contradict themselves.

`lds` searches for the waits that guard LDS, from the `footprints` of the addresses in `lanes`.
"""

from gemmsmith.emu.paths.proof import Proof, prove

__all__ = ["Proof", "prove"]
