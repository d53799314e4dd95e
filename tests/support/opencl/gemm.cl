// Row-major D = A x B through LDS, for any size. Each of 16 x 16 threads has EACH x EACH sums.
#include "common.h"

#define TILE (16 * EACH)
#define DEPTH 16

KERNEL gemm(global const IN *a, global const IN *b, global OUT *d, int m, int n, int k) {
    local IN a_tile[DEPTH][TILE + 4], b_tile[DEPTH][TILE];
    int row = GROUP_X * TILE, column = GROUP_Y * TILE;
    int my_row = THREAD / 16 * EACH, my_column = THREAD % 16 * EACH;
    SUM total[EACH][EACH] = {0};
    for (int start = 0; start < k; start += DEPTH) {
        for (int at = THREAD; at < TILE * DEPTH; at += THREADS) {
            int i = row + at / DEPTH, a_k = start + at % DEPTH;
            int j = column + at % TILE, b_k = start + at / TILE;
            a_tile[at % DEPTH][at / DEPTH] = i < m && a_k < k ? a[(long)i * k + a_k] : (IN)0;
            b_tile[at / TILE][at % TILE] = j < n && b_k < k ? b[(long)b_k * n + j] : (IN)0;
        }
        sync();
        for (int step = 0; step < DEPTH; step++)
            for (int i = 0; i < EACH; i++)
                for (int j = 0; j < EACH; j++)
                    total[i][j] += (SUM)a_tile[step][my_row + i] * (SUM)b_tile[step][my_column + j];
        sync();
    }
    for (int i = 0; i < EACH; i++)
        for (int j = 0; j < EACH; j++)
            if (row + my_row + i < m && column + my_column + j < n)
                d[(long)(row + my_row + i) * n + column + my_column + j] = (OUT)total[i][j];
}
