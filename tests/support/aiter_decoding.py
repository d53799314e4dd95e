"""AITER's attention for one new token over a paged cache, and the choice of keys to attend to.

Each function takes a code object's path under `hsa`, and gives its `Case`.
"""

from dataclasses import replace

import numpy as np

from tests.support.aiter_attention import BF16, probabilities, weighted
from tests.support.aiter_launch import launched
from tests.support.case import Output
from tests.support.reference import generator, random, tiles, wide

LENGTHS = np.int32([300, 45])  # of two sequences


class Pages:
    """Where two sequences lie in a cache whose pages are in no order."""

    def __init__(self, rng, size):
        counts = tiles(LENGTHS, size)
        self.count, self.size = int(counts.sum()), size
        self.order = rng.permutation(self.count).astype(np.int32)
        self.ends = np.int32([0, *np.cumsum(counts)])
        self.last = np.int32(LENGTHS - size * (counts - 1))

    def attended(self, q, k, v, scale, kind="bf16", sinks=None):
        """`q` is [sequence, head, channel], and the cache [page, position, channel]."""
        p = np.zeros((*q.shape[:2], self.count * self.size))
        keys, values = (each.reshape(p.shape[-1], -1) for each in (k, v))
        for at, length in enumerate(LENGTHS):
            own = self.order[self.ends[at] : self.ends[at + 1]]
            places = (own[:, None] * self.size + np.arange(self.size)).ravel()[:length]
            p[at][:, places] = probabilities(q[at], keys[places], scale, sinks=sinks)[0]
        return weighted(p, values, kind)


def _tiled(k, v):
    """16 bytes of a key's channels lie together, and 16 bytes of a channel's values."""
    pages, size, width = k.shape
    run = 16 // k.itemsize
    return (
        k.reshape(pages, size, -1, run).swapaxes(1, 2),
        v.reshape(pages, -1, run, width).swapaxes(2, 3),
    )


def _floats(*values):
    return [np.float32([each]) for each in values]


def paged(name):
    rng = generator()
    pages, scale = Pages(rng, 16), 128**-0.5
    q = (2 * random(rng, (2, 8, 128), "f32")).astype(BF16)
    k, v = random(rng, (2, pages.count, 16, 128), "bf16")
    table = np.zeros((2, 32), np.int32)
    for row, own in zip(table, np.split(pages.order, pages.ends[1:2]), strict=True):
        row[: len(own)] = own
    values = [
        *(pages.attended(q, k, v, scale), q, *_tiled(k, v), table, LENGTHS, None, None),
        *(float(scale * np.log2(np.e)), 32, 1, q[0].nbytes, k[0].nbytes, k[0].nbytes, 0, 8, None),
    ]
    return launched(name, (1, 2), 256, values)


def gfx1250_paged(name):
    """Persistent workgroups take their work from a list: here a whole sequence each."""
    rng = generator()
    pages, scale, sinks = Pages(rng, 256), 0.25, np.linspace(1, 8, 8, dtype=np.float32)
    q, (k, v) = random(rng, (2, 8, 64), "fp8"), random(rng, (2, pages.count, 256, 64), "fp8")
    work = np.int32([[n, -1, n, n + 1, *pages.ends[n : n + 2], 0, 8 << 16] for n in range(2)])
    out = pages.attended(q, k, wide(v) / 2, scale, "fp8", sinks)
    values = [
        *(q, *_tiled(k, v), pages.order, LENGTHS, pages.ends, np.int32([0, 1, 2]), work),
        *(1, q[0].nbytes, k[0].nbytes, k[0].nbytes, 0, scale, 8, *[0] * 7),
        *(out, None, None, sinks, *_floats(0.8, 1.25, 0.5)),
    ]
    return launched(name, (2,), 128, values, packed=True)


def latent(name):
    """A key has 576 channels, of which the first 512 are also its value."""
    rng = generator()
    pages, scale = Pages(rng, 1), 2 / 24
    q, cache = random(rng, (2, 16, 576), "bf16"), random(rng, (pages.count, 1, 576), "bf16")
    out = replace(pages.attended(q, cache, cache[..., :512], scale), dtype=np.float32)
    sums = np.zeros((2, 16), np.float32)
    each = np.int32([0, 1, 2])  # sequence has one token, and one part
    values = [
        *(out, sums, q, cache, pages.ends, pages.order, pages.last, scale, 16, 1),
        *(q[0].nbytes, cache[0].nbytes, 0, each, each, None, None, None, 1, None, None, 1, 0),
    ]
    return launched(name, (1, 2), 256, values)


def gfx1250_latent(name):
    """A page has its keys' first 512 channels, and then their last 64."""
    rng = generator()
    pages, scale = Pages(rng, 64), 2 / 24
    q, cache = random(rng, (2, 16, 576), "fp8"), random(rng, (pages.count, 64, 576), "fp8")
    out = pages.attended(q, cache, wide(cache[..., :512]) * 1.25, scale, "fp8")
    stored = np.hstack([each.reshape(pages.count, -1) for each in np.split(cache, [512], axis=2)])
    values = [
        *(out, np.zeros((2, 16), np.float32), np.pad(q, ((0, 0), (0, 0), (0, 192))), stored),
        *(pages.ends, pages.order, pages.last, np.int32([0, 1, 2]), *_floats(0.8, 1.25)),
        *(np.zeros(2, np.int32), 1, scale, 16, 1, stored[0].nbytes, 6, 16 * 576, 0),
    ]
    return launched(name, (1, 2), 128, values, packed=True)


def _scaled_latents(rng, *shape):
    """448 channels in fp8 and then a scale for each 64, twice; 64 in bf16; and their values."""
    elements, rotary = random(rng, (*shape, 448), "fp8"), random(rng, (*shape, 64), "bf16")
    scales = rng.integers(126, 129, (*shape, 7), np.uint8)
    padding = np.zeros((*shape, 50), np.uint8)
    stored = np.concatenate([elements.view(np.uint8), scales.repeat(2, -1), padding], axis=-1)
    values = wide(elements) * (2.0 ** (wide(scales) - 127)).repeat(64, -1)
    return stored, rotary, np.concatenate([values, wide(rotary)], axis=-1)


def scaled_latent(name):
    rng = generator()
    pages, scale, sinks = Pages(rng, 1), 512**-0.5, np.linspace(1, 8, 64, dtype=np.float32)
    q, q_rotary, q_values = _scaled_latents(rng, 2, 64)
    cache, rotary, keys = _scaled_latents(rng, pages.count, 1)
    out = pages.attended(q_values, keys, keys, scale, sinks=sinks)
    sums, each = np.zeros((2, 64), np.float32), np.int32([0, 1, 2])
    if name.startswith("gfx1250"):
        values = [
            *(out, q, cache, pages.ends, None, each, q_rotary, rotary, scale, 64, 1, pages.count),
            *(1, sums, pages.order, None, 0, sinks),
        ]
        return launched(name, (1, 2), 128, values, packed=True)
    values = [
        *(out, sums, q, cache, pages.ends, pages.order, None, scale, 64, 1, 0, 0, 0, each, each),
        *(1, q_rotary, rotary, sinks, None, 0),
    ]
    return launched(name, (1, 2), 256, values)


def top_keys(name):
    """The 2,048 best of a row, in any order. These two kernels were compiled from HIP."""
    logits = random(generator(), (1, 5000), "f32")
    best = Output(np.sort(np.argsort(-logits[0, :4500])[:2048]), np.int32, decode=np.sort)
    if "decode" in name:
        values = [logits, np.int32([4500]), best, 5000, 1, 1]
    else:
        workspace = np.zeros(2 * 2048, np.int32)
        values = [workspace, logits, np.int32([0]), np.int32([4500]), best, None, 5000, 1]
    return launched(name, (1,), 1024, values, packed=True)


CASES = {
    "gfx942/pa/pa_bf16_noquant_gqa8_1tg_4w": paged,
    "gfx950/pa/pa_bf16_noquant_gqa8_1tg_4w": paged,
    "gfx1250/pa_decode_bf16/pa_decode_bf16_d64_page256_gqa8_tq16": gfx1250_paged,
    "gfx942/mla/mla_dec_stage1_bf16_a16w16_subQ16_mqa16": latent,
    "gfx950/mla/mla_dec_stage1_bf16_a16w16_subQ16_mqa16": latent,
    "gfx1250/mla/mla_a8w8_qh16_1tg_16mx1_32nx4_np_3p": gfx1250_latent,
    "gfx950/mla_v4/mla_a8w8_qh64_qseqlen1_gqaratio64_nm": scaled_latent,
    "gfx1250/mla_v4/mla_a8w8_qh64_1tg_16mx4_64nx1_sparse": scaled_latent,
    "gfx942/topk_per_row_decode/asm_top_k_per_row_decode": top_keys,
    "gfx942/topk_per_row_prefill/asm_top_k_per_row_prefill": top_keys,
}
