"""Seeded random kernels that are free of races and use no undefined value, for testing passes."""

from random import Random

import numpy as np

from gemmsmith import emu
from gemmsmith.asm import llvm
from gemmsmith.asm.printer import print_program
from gemmsmith.ir.effects import lane_mask
from gemmsmith.ir.program import Block, Instruction, Label, Program
from gemmsmith.ir.registers import VCC, File, Reg
from gemmsmith.isa.opcodes import forms_of
from gemmsmith.isa.targets import Generation
from gemmsmith.passes.lowering.banks import switch_banks

LANES, SLOT, POOL = 128, 256, 32
"""Each lane has SLOT bytes of each buffer and of LDS, and POOL registers to compute in."""

_MATRIX = {  # Integer inputs, so that any bits will do. Then the sizes of the sum and the factors.
    "cdna1": ("v_mfma_i32_16x16x16i8", 4, 1),
    "cdna2": ("v_mfma_i32_16x16x16i8", 4, 1),
    "cdna3": ("v_mfma_i32_16x16x32_i8", 4, 2),
    "cdna4": ("v_mfma_i32_16x16x64_i8", 4, 4),
    "rdna4": ("v_wmma_i32_16x16x16_iu8", 8, 2),
    "cdna5": ("v_wmma_i32_16x16x64_iu8", 8, 8),
}


def v(start, size=1):
    return Reg(File.VGPR, start, size)


def s(start, size=1):
    return Reg(File.SGPR, start, size)


OWN, NEIGHBOUR, ADDRESS = v(1), v(2), v(3)
INPUT, OUTPUT, DESCRIPTOR = s(4, 2), s(6, 2), s(8, 4)


class RandomKernel:
    """`careful` waits for everything after every instruction. Otherwise there is no wait at all.

    `spread` puts the registers far apart, in several banks where there are any, and changes no
    result. `expert` turns on gfx12's expert scheduling mode.
    """

    def __init__(self, target, seed, *, careful, spread=False, expert=False, statements=40):
        self.target, self.random, self.careful = target, Random(seed), careful
        self.stride = (248 if target.vgprs > 256 else 48) if spread else 8
        self.blocks, self.depth, self.masked = [Block()], 0, False
        if expert:
            self.emit("s_setreg_imm32_b32", "hwreg(26, 0, 2)", 2)
        self.begin()
        self.statements(statements)
        self.end()
        descriptor = {"user_sgpr_kernarg_segment_ptr": 1, "kernarg_size": 16}
        descriptor["group_segment_fixed_size"] = LANES * SLOT
        self.program = Program("random", target, self.blocks, descriptor)

    def text(self):
        switch_banks(self.program)
        return print_program(self.program)

    def emit(self, name, *operands, modifiers=()):
        mnemonic = forms_of(self.target.name, name, self.target.wave_size)[0].mnemonic
        code = self.blocks[-1].instructions
        code.append(Instruction(mnemonic, operands, tuple(modifiers)))
        if "branch" in name:
            self.blocks.append(Block())
        elif self.careful and name != "s_endpgm":
            code += [Instruction(each[0], each[1:]) for each in self.all_waits(name)]

    def all_waits(self, name):
        generation = self.target.generation
        if generation is Generation.GFX9:
            return [("s_waitcnt", 0), *[("s_nop", 7)] * (3 if "mfma" in name else 1)]
        nops = [("v_nop",)] * (9 if "wmma" in name else 1)
        if generation >= Generation.GFX12:
            counters = ("loadcnt", "storecnt", "dscnt", "kmcnt")
            return [*[(f"s_wait_{each}", 0) for each in counters], ("s_wait_alu", 0), *nops]
        return [("s_waitcnt", 0), ("s_waitcnt_vscnt", "null", 0), ("s_waitcnt_depctr", 0), *nops]

    def pool(self, index, size=1):
        return v(8 + index // 8 * self.stride + index % 8, size)

    def vector(self, size=1):
        return self.pool(self.random.randrange(0, POOL, size), size)

    def scalar(self, size=1):
        return s(self.random.randrange(12, 20, size), size)

    def constant(self):
        return self.random.choice([0, 1, 1, 2, 5, 64, -1, 0x1234, 0xFFFF0000])

    def offset(self, size=1):
        return self.random.randrange(0, 64, 4 * size)

    def begin(self):
        self.emit("s_load_b128", s(4, 4), s(0, 2), 0)
        self.emit("v_lshlrev_b32", OWN, 8, v(0))
        self.emit("v_xor_b32", NEIGHBOUR, 64 * SLOT, OWN)
        self.emit("s_mov_b64", DESCRIPTOR.part(0, 2), INPUT)
        if self.target.generation is Generation.GFX125:
            self.emit("s_mov_b64", DESCRIPTOR.part(2, 2), 0xFFFF)
        else:
            self.emit("s_mov_b32", DESCRIPTOR.part(2), LANES * SLOT)
            rdna = self.target.generation > Generation.GFX9
            self.emit("s_mov_b32", DESCRIPTOR.part(3), 0x31014000 if rdna else 0x20000)
        self.emit("s_load_b256", s(12, 8), INPUT, 64)
        for at in range(0, POOL, 4):
            self.emit(
                "global_load_b128", self.pool(at, 4), OWN, INPUT, modifiers=[f"offset:{4 * at}"]
            )
        for at in range(0, POOL, 4):
            self.emit("ds_store_b128", OWN, self.pool(at, 4), modifiers=[f"offset:{4 * at}"])

    def end(self):
        for at in range(POOL):
            if self.random.random() < 0.6:
                modifiers = [f"offset:{128 + 4 * at}"]
                self.emit("global_store_b32", OWN, self.pool(at), OUTPUT, modifiers=modifiers)
        self.emit("s_endpgm")

    def statements(self, count):
        kinds = [self.vector_work] * 5 + [self.scalar_work, self.moves, self.memory] * 3
        kinds += [self.compare, self.folded_address, self.constants]
        if not self.masked:
            kinds += [self.across_lanes, self.matrix, self.exchange]
        if self.depth < 2:
            kinds += [self.loop, self.skip] + [self.mask] * (not self.masked)
        for _ in range(count):
            self.random.choice(kinds)()

    def vector_work(self):
        names = (
            "add_nc_u32",
            "xor_b32",
            "and_b32",
            "lshlrev_b32",
            "mul_f32",
            "add_f32",
            "fmac_f32",
        )
        first = self.random.choice([self.vector(), self.vector(), self.scalar(), self.constant()])
        if self.random.random() < 0.15:
            self.emit("v_rcp_f32", self.vector(), self.vector())
        self.emit(f"v_{self.random.choice(names)}", self.vector(), first, self.vector())

    def scalar_work(self):
        name = self.random.choice(("add_co_u32", "xor_b32", "mul_i32", "lshr_b32", "and_b32"))
        second = self.random.choice([self.scalar(), self.constant()])
        self.emit(f"s_{name}", self.scalar(), self.scalar(), second)
        if name == "add_co_u32":
            self.emit("s_add_co_ci_u32", self.scalar(), self.scalar(), 0)

    def moves(self):
        unit, pick = self.random.choice([("v", self.vector), ("s", self.scalar)])
        result = pick()
        for _ in range(self.random.randint(1, 2)):
            self.emit(f"{unit}_mov_b32", result, self.random.choice([pick(), self.constant()]))
        self.emit(f"{unit}_xor_b32", self.random.choice([result, pick()]), result, pick())

    def constants(self):
        first, second = self.scalar(), self.scalar()
        self.emit("s_mov_b32", first, self.constant())
        self.emit(self.random.choice(["s_add_co_u32", "s_lshl_b32"]), second, first, 3)
        self.emit("v_add_nc_u32", self.vector(), second, self.vector())

    def compare(self):
        mask = lane_mask(self.target, self.random.choice([VCC, s(20, 2)]))
        self.emit("v_cmp_lt_u32", mask, self.vector(), self.vector())
        self.emit("v_cndmask_b32", self.vector(), self.vector(), self.vector(), mask)

    def memory(self):
        """One to three accesses that follow each other in memory and in registers."""
        size = self.random.choice([1, 1, 2])
        kind = self.random.choice(
            ["global", "buffer", "scalar", "read", "write", "store", "reload"]
        )
        data, offset = self.scalar(4) if kind == "scalar" else self.vector(8), self.offset(size)
        for at in range(0, min(self.random.randint(1, 3) * size, data.size), size):
            part, bits, modifiers = data.part(at, size), 32 * size, [f"offset:{offset + 4 * at}"]
            if kind == "scalar":
                self.emit(f"s_load_b{bits}", part, INPUT, offset + 4 * at)
            elif kind == "buffer":
                none = "null" if self.target.generation >= Generation.GFX12 else 0
                modifiers.insert(0, "offen")
                self.emit(f"buffer_load_b{bits}", part, OWN, DESCRIPTOR, none, modifiers=modifiers)
            else:
                name, *operands = {
                    "global": ("global_load", part, OWN, INPUT),
                    "reload": ("global_load", part, OWN, OUTPUT),
                    "store": ("global_store", OWN, part, OUTPUT),
                    "read": ("ds_load", part, OWN),
                    "write": ("ds_store", OWN, part),
                }[kind]
                self.emit(f"{name}_b{bits}", *operands, modifiers=modifiers)

    def folded_address(self):
        self.emit("v_and_b32", ADDRESS, 0xFF00, OWN)
        self.emit("v_add_nc_u32", ADDRESS, self.offset(), ADDRESS)
        name, *base = self.random.choice([("ds_load_b32",), ("global_load_b32", INPUT)])
        self.emit(name, self.vector(), ADDRESS, *base, modifiers=["offset:4"])

    def across_lanes(self):
        if self.random.random() < 0.5:
            self.emit("v_readfirstlane_b32", self.scalar(), self.vector())
        else:
            modifiers = ["quad_perm:[1,0,3,2]", "row_mask:0xf", "bank_mask:0xf"]
            self.emit("v_mov_b32", self.vector(), self.vector(), modifiers=modifiers)

    def matrix(self):
        if self.target.matrix not in _MATRIX:
            return
        name, sums, factors = _MATRIX[self.target.matrix]
        if self.target.matrix == "rdna4" and self.target.wave_size == 64:
            sums, factors = sums // 2, factors // 2
        groups = self.random.sample(range(0, POOL, 8), 3)
        total, a, b = map(self.pool, groups, (sums, factors, factors))
        in_accumulators = self.target.agprs and (self.target.matrix == "cdna1" or groups[0] < 16)
        held = Reg(File.AGPR, groups[0], sums) if in_accumulators else total
        for at in range(sums if in_accumulators else 0):
            self.emit("v_accvgpr_write_b32", held.part(at), total.part(at))
        for _ in range(self.random.randint(1, 3)):
            self.emit(name, held, a, b, held)
        for at in range(sums if in_accumulators else 0):
            self.emit("v_accvgpr_read_b32", total.part(at), held.part(at))

    def barrier(self):
        if self.target.generation >= Generation.GFX12:
            self.emit("s_barrier_signal", -1)
            self.emit("s_barrier_wait", -1)
        else:
            self.emit("s_barrier")

    def exchange(self):
        if self.depth == 0 or self.uniform:
            self.barrier()
            self.emit(
                "ds_load_b32", self.vector(), NEIGHBOUR, modifiers=[f"offset:{self.offset()}"]
            )
            self.barrier()

    uniform = True
    """Whether every wave is sure to come this way."""

    def label(self, name):
        self.blocks.append(Block(name))

    def nested(self, **state):
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state, depth=self.depth + 1)
        self.statements(self.random.randint(2, 8))
        vars(self).update(before, depth=self.depth - 1)

    def loop(self):
        counter, name = s(24 + self.depth), f"loop{len(self.blocks)}"
        self.emit("s_mov_b32", counter, self.random.randint(1, 3))
        self.label(name)
        self.nested()
        if self.random.random() < 0.3:
            self.emit("s_cmp_eq_u32", counter, 0)
            self.emit("s_cbranch_scc1", Label(f"{name}_end"))
            self.nested()
        self.emit("s_sub_co_u32", counter, counter, 1)
        self.emit("s_cbranch_scc0", Label(name))
        self.label(f"{name}_end")

    def skip(self):
        name = f"skip{len(self.blocks)}"
        self.emit("s_bitcmp1_b32", self.scalar(), 3)
        self.emit("s_cbranch_scc1", Label(name))
        self.nested(uniform=False)
        self.label(name)

    def mask(self):
        bits = self.target.wave_size
        saved, condition = lane_mask(self.target, s(22, 2)), lane_mask(self.target, VCC)
        self.emit("v_cmp_lt_u32", condition, self.vector(), self.vector())
        self.emit(f"s_and_saveexec_b{bits}", saved, condition)
        self.nested(masked=True)
        self.emit(f"s_mov_b{bits}", lane_mask(self.target), saved)


def launch():
    data = np.random.default_rng(0).integers(0, 256, LANES * SLOT, np.uint8)
    buffers = emu.Buffer.from_bytes(data), emu.Buffer(LANES * SLOT)
    return emu.Launch((1, 1, 1), (LANES, 1, 1), [emu.Argument(each) for each in buffers])


def outcome(text, target):
    """The output's bytes, and what the checker found."""
    fresh = launch()
    code = emu.load_code_object(llvm.assemble(text, target.name, lines=True))
    findings = emu.run(code, fresh).findings
    return fresh.args[1].value.read(0, LANES * SLOT).tobytes(), [f.message for f in findings]
