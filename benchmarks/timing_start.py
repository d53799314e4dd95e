"""The constants that `timing_accuracy` fits on each device, and the round values they start from.

A fit that leaves a family out starts here and not from the shipped values, which have seen it.
"""

_CDNA3 = {
    "memory_issue": 14,
    "window_bytes": 28672,
    "l2_rate": 56,
    "l2_latency": 400,
    "loaded_l2_latency": 0.5,
    "channel_conflicts": 0.5,
    "fabric_gbs": 5000,
    "fabric_ns": 100,
    "memory_ns": 200,
    "store_gbs": 3000,
    "launch_us": 1.5,
    "fetch_ns": 12,
}
_CDNA5 = {
    "barrier_cycles": 64,
    "l2_latency": 400,
    "fabric_gbs": 30000,
    "memory_efficiency": 0.8,
    "memory_ns": 200,
    "shared_miss": 0.4,
    "store_gbs": 5000,
    "partial_lines": 0.5,
    "launch_us": 2,
    "fetch_ns": 3,
    "power_budget": 0.4,
    "power_exponent": 0.3,
    "power_per_byte": 0.02,
    "power_of_narrow_matrix": 1,
}
_CDNA2 = {
    "window_bytes": 16384,
    "l2_rate": 32,
    "l2_latency": 300,
    "store_gbs": 1500,
    "power_budget": 0.3,
    "power_exponent": 0.2,
}
_RDNA = {
    "window_bytes": 32768,
    "l2_rate": 64,
    "l2_latency": 300,
    "fabric_gbs": 1800,
    "store_gbs": 800,
}
_START = {
    "mi355x": _CDNA3
    | {"fabric_gbs": 10000, "store_gbs": 4500, "atomic_gbs": 1500, "shared_miss": 0.2}
    | {"power_budget": 0.4, "power_exponent": 0.4, "power_of_vector": 0.4},
    "mi300x": _CDNA3 | {"shared_miss": 0.3, "power_of_integer_matrix": 0.7},
    "mi308x": _CDNA3 | {"atomic_gbs": 1500},
    "mi455x": _CDNA5,
    "mi210": _CDNA2,
    "mi250x": _CDNA2 | {"launch_us": 2},
    "rx7800xt": _RDNA | {"launch_us": 3, "power_budget": 0.3, "power_exponent": 0.25},
    "rx9070xt": _RDNA,
}


def starting_values(device):
    """Empty for a device that is not fitted."""
    return _START.get(device, {})
