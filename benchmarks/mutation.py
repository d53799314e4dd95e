"""Break correct kernels in small ways, and count how many of the faults the checker reports.

    python -m benchmarks.mutation [--each N] [--seed S] [PATTERN]

Each mutant raises one wait count by one, or drops one barrier, `s_nop` or `v_nop`. Only mutants
that are really wrong count, and the checker has no say in which those are:

- A wait is tight and a barrier is needed if `referee` finds a fault without it. It is an "LDS wait"
  if the fault lies in LDS alone, and in no register.
- A no-op is needed if LLVM or the generator put it on a path that runs, unless `waiver` names the
  reason why the hardware does not need it.

Each mutant is checked twice: with a launch, and on every path with none.
"""

import argparse
import random
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from benchmarks import referee
from gemmsmith import api, emu
from gemmsmith.asm import llvm
from gemmsmith.emu.paths import prove
from gemmsmith.errors import GemmsmithError
from gemmsmith.launch.call import Call
from gemmsmith.verify import cases
from tests.support.catalogue import CATALOGUE, TARGETS

KINDS_OF_FINDING = {
    "wait": {"wait", "lds-race"},
    "LDS wait": {"wait", "lds-race"},
    "barrier": {"lds-race"},
    "nop": {"hazard"},
}
RUN, PATHS = "with a launch", "with none"
GENERATED = [("bf16", "TN", "128x128"), ("f16", "NT", "96x64"), ("bf16", "NN", "32x32")]
COMPILED = re.compile(
    r"opencl/(gemm-f16|reduction$|softmax$|attention)|triton/(attention|softmax-f32|reduction"
    r"|functions-f32|descriptor_gemm-bf16|scaled_gemm-fp8-fp4|gemm-.*(128x128x32|64x64x64))"
)


@dataclass(frozen=True)
class Kernel:
    arch: str
    assembly: str
    launch: Callable[[], emu.Launch]

    def build(self, lines=None):
        source = self.assembly if lines is None else "\n".join(lines)
        return emu.load_code_object(llvm.assemble(source, self.arch, lines=True))

    def findings(self, code):
        return emu.run(code, self.launch(), workgroups=[(0, 0, 0)]).findings


@dataclass(frozen=True)
class Mutant:
    kind: str
    addresses: tuple[int, ...]
    counter: str = ""


@dataclass
class Tally:
    kernels: int = 0
    tried: Counter = field(default_factory=Counter)  # by kind
    caught: Counter = field(default_factory=Counter)  # by way of checking, and kind
    survivors: list = field(default_factory=list)  # (way, kind, description)
    waived: Counter = field(default_factory=Counter)


def generated(arch, kind, layout, tile):
    kernel = api.gemm(arch, kind, layout, "1024x1024x1024", tile=tile, check=False).kernel
    case = cases.cases(kernel.record, brief=True)[0]
    operands = cases.operands_for(kernel.record, case)
    return Kernel(arch, kernel.assembly, lambda: Call(kernel.record, operands).launch())


def compiled(name):
    case = CATALOGUE[name].build()
    return Kernel(case.arch, case.assembly, case.launch)


def kernels():
    """A builder for each kernel, by name."""
    ours = {
        f"{arch}/gemmsmith/{'-'.join(choice)}": partial(generated, arch, *choice)
        for arch in TARGETS
        for choice in GENERATED
    }
    return ours | {name: partial(compiled, name) for name in CATALOGUE if COMPILED.search(name)}


def waiver(before, nop, after):
    """Why a no-op that LLVM put between these instructions is not needed, if it is not."""
    last, following = before[-1], after[0]
    if following.name == "s_sendmsg":
        return "before the message that frees registers, which does not affect results"
    if following.name.startswith("buffer_load") and following.modifier("lds"):
        return "between M0 and a buffer load to LDS, where the manuals ask for none"
    if re.match(r"v_cndmask|v_(add|sub|subrev)_co_ci", following.name):
        mask = referee.registers(following, ("src2",))
        if any(referee.registers(inst, ("dst", "sdst")) & mask for inst in before[-2:]):
            return "before a carry or mask is read, where the manuals ask for none"
    if last.name.startswith("v_pk_") and str(nop) == "s_nop 0":
        return "after packed arithmetic, whose op_sel_hi LLVM takes for a shifted result"
    if nop.name == "v_nop" and _is_past_a_second_product(before, after):
        return "for a matrix instruction that another has followed, which AMD's StinkyTofu omits"
    if following.encoding == "tensor":
        return "before a tensor transfer, where only StinkyTofu leaves a gap"
    if following.name == "global_prefetch_b8":
        return "in the opening that only the newest LLVM gives gfx1250 kernels"
    loaded = (referee.registers(i, ("dst",)) for i in before[-2:] if referee.queue_of(i, 9))
    if following.variant == "dpp" and any(each & referee.registers(following) for each in loaded):
        return "between a load and DPP, where the manuals ask for none"
    if referee.queue_of(last, 9) and referee.queue_of(following, 9):
        return "that end a clause of memory instructions, for replay after page faults"
    return ""


def _is_past_a_second_product(before, after):
    """Whether the next instruction clashes with a recent WMMA, but not with the latest."""
    user = next(
        (inst for inst in after if inst.name.startswith("v_") and inst.name != "v_nop"), None
    )
    products = [inst for inst in before[-48:] if "wmma_" in inst.name]
    if len(products) < 2 or user is None or "wmma_" in user.name:
        return False
    written, used = referee.registers(user, ("dst",)), referee.registers(user)
    clashes = [
        written & referee.registers(each) or used & referee.registers(each, ("dst",))
        for each in products
    ]
    return any(clashes) and not clashes[-1]


def candidates(waves, is_nop, tally):
    """Every wait, barrier and no-op that ran, but for the no-ops that are waived."""
    found, reasons = {}, {}
    for events in waves:
        path = [event.inst for event in events]
        for place, inst in enumerate(path):
            found |= {Mutant("wait", (inst.address,), c): None for c in referee.counts_of(inst)}
            if inst.name in ("s_barrier", "s_barrier_signal"):
                ends = (i for i in path[place:] if i.name in ("s_barrier", "s_barrier_wait"))
                found[Mutant("barrier", (inst.address, next(ends).address))] = None
            elif is_nop(inst) and reasons.get(inst.address) != "":
                reasons[inst.address] = waiver(path[:place], inst, path[place + 1 : place + 24])
    tally.waived.update(filter(None, reasons.values()))
    return [*found, *(Mutant("nop", (at,)) for at, reason in reasons.items() if not reason)]


def is_wrong(mutant, waves, generation):
    if mutant.kind == "wait":
        return referee.has_fault(waves, generation, loosened=(*mutant.addresses, mutant.counter))
    return mutant.kind == "nop" or referee.has_fault(waves, generation, dropped=mutant.addresses)


def kind_of(mutant, waves, generation):
    if mutant.kind != "wait":
        return mutant.kind
    without_lds = [[referee.Event(event.inst) for event in events] for events in waves]
    return "wait" if is_wrong(mutant, without_lds, generation) else "LDS wait"


def loosened(line, counter):
    if f"{counter}(" in line:
        return re.sub(
            rf"{counter}\((\d+)\)", lambda m: f"{counter}({int(m[1]) + 1})", line, count=1
        )
    step = 256 if f"{counter}_dscnt" in line else 1
    return re.sub(r"\b(0x[0-9a-f]+|\d+)\b", lambda m: hex(int(m[1], 0) + step), line, count=1)


def mutate(name, kernel, each, rng, tally):
    """Try up to `each` wrong mutants of each kind."""
    code = kernel.build()
    generation, waves = code.machine.generation, referee.record(code, kernel.launch())
    assert not kernel.findings(code), f"{name} has findings before it is changed"
    assert not prove(code, code.kernel()).findings, f"{name} has findings on some path"
    assert not referee.has_fault(waves, generation), f"the referee refuses {name}"
    source = kernel.assembly.split("\n")

    def is_written_nop(inst):  # as opposed to the padding of an alignment
        return inst.name.endswith("_nop") and inst.name in source[code.line_at(inst.address) - 1]

    mutants, tried = candidates(waves, is_written_nop, tally), Counter()
    rng.shuffle(mutants)
    tally.kernels += 1
    for mutant in mutants:
        if tried[mutant.kind] == each or not is_wrong(mutant, waves, generation):
            continue
        tried[mutant.kind] += 1
        lines = source.copy()
        for number in {code.line_at(address) for address in mutant.addresses}:
            original = lines[number - 1]
            lines[number - 1] = loosened(original, mutant.counter) if mutant.counter else ""
        changed, kind = kernel.build(lines), kind_of(mutant, waves, generation)
        tally.tried[kind] += 1
        found = {RUN: kernel.findings(changed), PATHS: prove(changed, changed.kernel()).findings}
        for way, findings in found.items():
            if {finding.kind for finding in findings} & KINDS_OF_FINDING[kind]:
                tally.caught[way, kind] += 1
            elif (way, kind) != (PATHS, "barrier"):  # which is no wait or hazard
                place = f"{name}:{number}: {original.strip()} {mutant.counter}"
                tally.survivors.append((way, kind, place))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pattern", nargs="?", default="", help="of the kernels' names")
    parser.add_argument("--each", type=int, help="mutants of a kind in a kernel; all by default")
    parser.add_argument("--seed", type=int, default=0)
    options, tally = parser.parse_args(), Tally()
    chosen = {name: build for name, build in kernels().items() if re.search(options.pattern, name)}
    shown = 0
    for name, build in chosen.items():
        kernel = build()
        try:
            kernel.build()
        except GemmsmithError as error:  # Triton's LLVM is newer than the bundled one
            print(f"skipped:  {name}: {str(error).splitlines()[0]}", flush=True)
            continue
        mutate(name, kernel, options.each, random.Random(f"{options.seed} {name}"), tally)
        for way, kind, place in tally.survivors[shown:]:
            print(f"survived {way}: {kind}: {place}", flush=True)
        shown = len(tally.survivors)
    print(f"{tally.kernels} kernels")
    for kind in KINDS_OF_FINDING:
        caught = ", ".join(f"{tally.caught[way, kind]} {way}" for way in (RUN, PATHS))
        print(f"{kind:8} {tally.tried[kind]} mutants. Caught: {caught}")
    for reason, count in tally.waived.most_common():
        print(f"waived:   {count} no-ops {reason}")


if __name__ == "__main__":
    main()
