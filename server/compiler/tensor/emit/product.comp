// One tile of a product of F16 matrices, by a workgroup whose subgroups multiply with cooperative
// matrices. Both operands pass through shared memory, DEPTH of the inner axis at a time, and the
// next part is loaded while this one is multiplied.
//
// Its user defines:
//   M, N, K            the device's matrices
//   SUBGROUP           the threads of a subgroup
//   DOWN, ALONG        the subgroups of a workgroup
//   ROWS, COLUMNS      the part of the tile that each of those has
//   DEPTH
//   A_BY_K, B_BY_K     whether an operand is read along the inner axis, or else along its other
//   load_a, load_b     (line, first): eight neighbours in that direction, and 0 beyond the matrix
//   store              (row, first, low, high): eight neighbours of a row, also beyond the matrix

#define THREADS (DOWN * ALONG * SUBGROUP)
#define HEIGHT (DOWN * ROWS)
#define WIDTH (ALONG * COLUMNS)
// A line's pieces have eight elements each. One more after each line spreads lines over the banks.
#define A_PIECES ((A_BY_K ? DEPTH : HEIGHT) / 8u)
#define B_PIECES ((B_BY_K ? DEPTH : WIDTH) / 8u)
#define A_SIZE ((A_BY_K ? HEIGHT : DEPTH) * (A_PIECES + 1u))
#define B_SIZE ((B_BY_K ? WIDTH : DEPTH) * (B_PIECES + 1u))
#define A_ROUNDS (HEIGHT * DEPTH / 8u / THREADS)
#define B_ROUNDS (WIDTH * DEPTH / 8u / THREADS)
// NVIDIA's compiler keeps an array of arrays of matrices in memory, which is seven times slower.
#define SUM(i, j) sums[(i) * (COLUMNS / N) + (j)]
#define EACH(name, count) [[unroll]] for (uint name = 0u; name < (count); ++name)

// At the end it has one row of each subgroup's matrices instead.
shared uvec4 parts[max(A_SIZE + B_SIZE, DOWN * M * WIDTH / 4u)];
uvec4 next_a[A_ROUNDS];
uvec4 next_b[B_ROUNDS];

void load_next(uint top, uint left, uint front) {
  EACH(round, A_ROUNDS) {
    uint piece = gl_LocalInvocationIndex + round * THREADS;
    next_a[round] = load_a(piece / A_PIECES + (A_BY_K ? top : front),
                           piece % A_PIECES * 8u + (A_BY_K ? front : top));
  }
  EACH(round, B_ROUNDS) {
    uint piece = gl_LocalInvocationIndex + round * THREADS;
    next_b[round] = load_b(piece / B_PIECES + (B_BY_K ? left : front),
                           piece % B_PIECES * 8u + (B_BY_K ? front : left));
  }
}

void share_next() {
  EACH(round, A_ROUNDS) {
    uint piece = gl_LocalInvocationIndex + round * THREADS;
    parts[piece + piece / A_PIECES] = next_a[round];
  }
  EACH(round, B_ROUNDS) {
    uint piece = gl_LocalInvocationIndex + round * THREADS;
    parts[A_SIZE + piece + piece / B_PIECES] = next_b[round];
  }
}

// The first piece of the matrix that begins at `outer` and `inner` of an operand's part.
uint piece_at(bool by_k, uint pieces, uint outer, uint inner) {
  return (by_k ? outer : inner) * (pieces + 1u) + (by_k ? inner : outer) / 8u;
}

void multiply(uint top, uint left, uint depth) {
  uint row = gl_SubgroupID / ALONG * ROWS;
  uint column = gl_SubgroupID % ALONG * COLUMNS;
  coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator> sums[ROWS / M * (COLUMNS / N)];
  EACH(i, ROWS / M) EACH(j, COLUMNS / N) {
    SUM(i, j) = coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(0.0);
  }
  load_next(top, left, 0u);
  for (uint front = 0u; front < depth; front += DEPTH) {
    barrier();
    share_next();
    barrier();
    load_next(top, left, front + DEPTH);
    EACH(d, DEPTH / K) {
      coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB> b[COLUMNS / N];
      EACH(j, COLUMNS / N) {
        coopMatLoad(b[j], parts, A_SIZE + piece_at(B_BY_K, B_PIECES, column + j * N, d * K),
                    B_PIECES + 1u, B_BY_K ? gl_CooperativeMatrixLayoutColumnMajor
                                          : gl_CooperativeMatrixLayoutRowMajor);
      }
      EACH(i, ROWS / M) {
        coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA> a;
        coopMatLoad(a, parts, piece_at(A_BY_K, A_PIECES, row + i * M, d * K), A_PIECES + 1u,
                    A_BY_K ? gl_CooperativeMatrixLayoutRowMajor
                           : gl_CooperativeMatrixLayoutColumnMajor);
        EACH(j, COLUMNS / N) SUM(i, j) = coopMatMulAdd(a, b[j], SUM(i, j));
      }
    }
  }
  // Which thread has which sum is the driver's secret, so they go through shared memory too.
  barrier();
  uint own = gl_SubgroupID * (M * COLUMNS / 4u);
  EACH(i, ROWS / M) {
    EACH(j, COLUMNS / N) {
      coopMatStore(SUM(i, j), parts, own + j * N / 4u, COLUMNS / 4u,
                   gl_CooperativeMatrixLayoutRowMajor);
    }
    subgroupBarrier();
    EACH(round, M * COLUMNS / 8u / SUBGROUP) {
      uint piece = gl_SubgroupInvocationID + round * SUBGROUP;
      store(top + row + i * M + piece / (COLUMNS / 8u), left + column + piece % (COLUMNS / 8u) * 8u,
            uintBitsToFloat(parts[own + 2u * piece]), uintBitsToFloat(parts[own + 2u * piece + 1u]));
    }
    subgroupBarrier();
  }
}
