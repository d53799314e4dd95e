// Packed 8 and 16-bit integers: shuffles, saturation, rotation and dot products.
#include "common.h"

typedef short short2 __attribute__((ext_vector_type(2)));
typedef ushort ushort2 __attribute__((ext_vector_type(2)));
typedef char char4 __attribute__((ext_vector_type(4)));
typedef uchar uchar4 __attribute__((ext_vector_type(4)));

#define AS(type, value) __builtin_astype(value, type)
#define EACH(name, type) AS(uint, __builtin_elementwise_##name(AS(type, a), AS(type, b)))
#define DOT(u, v) (u.x * v.x + (u.y * v.y + (u.z * v.z + (u.w * v.w + a))))

KERNEL bytes(global const uint *x, global const uint *y, global uint *out) {
    uint a = x[THREAD], b = y[THREAD];
    short2 p = AS(short2, a), q = AS(short2, b);
    char4 c = AS(char4, a), d = AS(char4, b);
    uchar4 e = AS(uchar4, a), f = AS(uchar4, b);
    uint results[] = {
        AS(uint, p + q), AS(uint, p - q.yx), AS(uint, p * q), AS(uint, p >> (q & (short)15)),
        EACH(min, short2), EACH(max, ushort2), EACH(add_sat, short2), EACH(sub_sat, ushort2),
        EACH(add_sat, int), EACH(sub_sat, uint), AS(uint, c + d), AS(uint, (char4)(c.w, d.x, c.y, d.y)),
        DOT(c, d), DOT(e, f), __builtin_rotateright32(a, b), __builtin_bitreverse32(a),
        __builtin_bswap32(a), (ulong)a * b >> 32, (a & 0xffffff) * (b & 0xffffff) + a,
    };
    int count = sizeof results / sizeof *results;
    for (int n = 0; n < count; n++) out[THREAD * count + n] = results[n];
}
