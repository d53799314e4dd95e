"""Clusters of workgroups, for a kernel that is launched in them on some GPUs and not on others.

Multicast hangs gfx1250's stepping A0, which has the same name as B0. So the kernel fixes no size
for its clusters. It asks the hardware whether it is in one, and its metadata tells the host to
launch it without them on A0.
"""

from gemmsmith.ir.registers import TTMP, File
from gemmsmith.lang.control import Control
from gemmsmith.lang.values import Value

METADATA = {"gemmsmith.clusters_from_stepping": "B0"}
LEAST_REREAD = 1 << 26
"""Elements that workgroups load again, from which clusters pay: AITER has none below this."""
_CLUSTER_ID = "hwreg(28, 6, 4)"
"""In IB_STS2. It is 0 outside a cluster, where TTMP6 holds nothing."""
_BARRIER = -3


class Cluster:
    """A power of two of workgroups along x, or one alone. `Kernel.group` then counts clusters."""

    def __init__(self, k: Control) -> None:
        number = k.new(File.SGPR, 1)
        k.emit("s_getreg_b32", number, _CLUSTER_ID)
        is_inside = Value(k, k.never_changes(number)) != 0
        state = Value(k, TTMP.part(6)).where(is_inside, 0)
        self.place = (state & 15).named("place_in_cluster")
        self.last_place = ((state >> 12) & 15).named("last_in_cluster")
        self.log_size = Value(k, k.salu("s_bcnt1_i32_b32", self.last_place.reg), high=4)


def arrive(k: Control, is_speaker: Value) -> None:
    """The cluster's barrier counts workgroups, so just one wave of each has `is_speaker` set."""
    with k.when(is_speaker != 0, "arrived"):
        k.emit("s_barrier_signal", _BARRIER, regions=frozenset(), comment="for the cluster")


def await_others(k: Control) -> None:
    """In every wave, and with a workgroup barrier before the next arrival. It orders no memory."""
    k.emit("s_barrier_wait", _BARRIER, regions=frozenset(), comment="the cluster keeps in step")
