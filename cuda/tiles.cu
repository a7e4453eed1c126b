// Dot-product attention on dense tiles, with the products of tensor_cores.cuh. One warp computes one
// piece of a tile straight from global memory, with no barrier.
//
// The host defines ALIGNED if widths and addresses allow loads of four elements.

// What a cell without an edge holds; src/backend/tiles.rs says why.
constexpr u32 ABSENT = 0x80000000u;
INLINE bool is_absent(float cell) { return __float_as_uint(cell) == ABSENT; }
INLINE bool is_finite(float x) { return fabsf(x) < infinity(); }

typedef Numbers<S, 4> Four;

// Four elements of a row from `column`, with zeros from `width` on.
INLINE Four load4(const S* row, u32 column, u32 width) {
#ifdef ALIGNED
  Four four = {};
  if (column < width) four = *(const Four*)(row + column);
  return four;
#else
  return Four::of([&](int i) { return column + i < width ? float(row[column + i]) : 0.0f; });
#endif
}

template <class F> INLINE void store4(S* row, u32 column, u32 width, F value) {
#ifdef ALIGNED
  if (column < width) *(Four*)(row + column) = Four::of(value);
#else
  UNROLLED for (int i = 0; i < 4; i++)
    if (column + i < width) row[column + i] = value(i);
#endif
}

// out = rows columns', for a piece of at most 16 M by 8 N cells.
template <int M, int N> INLINE void score_piece(const Scores& call, const Piece& piece, const S* left, u32 head, float* out) {
  u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, width = call.width;
  const S *a[M][2], *b[N];
  UNROLLED for (int i = 0; i < 2 * M; i++)
    a[i / 2][i % 2] = left + ((piece.row + min(8 * i + g, piece.rows - 1)) * call.heads + head) * width;
  UNROLLED for (int j = 0; j < N; j++)
    b[j] = call.columns + ((piece.column + min(8 * j + g, piece.columns - 1)) * call.heads + head) * width;
  float sums[M][N][4] = {};
  Four next_a[M][2], next_b[N];
  auto fetch = [&](u32 k) {
    UNROLLED for (int i = 0; i < 2 * M; i++) next_a[i / 2][i % 2] = load4(a[i / 2][i % 2], k + 4 * t, width);
    UNROLLED for (int j = 0; j < N; j++) next_b[j] = load4(b[j], k + 4 * t, width);
  };
  fetch(0);
#pragma unroll 1
  for (u32 k = 0; k < width; k += 16) {
    Four x[M][2], y[N];
    UNROLLED for (int i = 0; i < 2 * M; i++) x[i / 2][i % 2] = next_a[i / 2][i % 2];
    UNROLLED for (int j = 0; j < N; j++) y[j] = next_b[j];
    fetch(k + 16);
    UNROLLED for (int half = 0; half < 4; half += 2) {
      Split32 right[N][2];
      UNROLLED for (int j = 0; j < 2 * N; j++) right[j / 2][j % 2] = split(y[j / 2][half + j % 2]);
      UNROLLED for (int i = 0; i < M; i++) {
        Split32 fragment[4];
        UNROLLED for (int j = 0; j < 4; j++) fragment[j] = split(x[i][j % 2][half + j / 2]);
        multiply(sums[i], fragment, right, N);
      }
    }
  }
  UNROLLED for (int i = 0; i < 2 * M; i++)
    UNROLLED for (int j = 0; j < N; j++)
      if (8 * i + g < piece.rows)
        *(float2*)(out + (8 * i + g) * piece.pitch + 8 * j + 2 * t) =
            make_float2(sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]);
}

template <int M> INLINE void score_rows(const Scores& call, const Piece& piece, const S* left, u32 head, float* out) {
  switch ((piece.columns + 7) / 8) {
    case 1: return score_piece<M, 1>(call, piece, left, head, out);
    case 2: return score_piece<M, 2>(call, piece, left, head, out);
    case 3: return score_piece<M, 3>(call, piece, left, head, out);
    default: return score_piece<M, 4>(call, piece, left, head, out);
  }
}

KERNEL __launch_bounds__(128, 4) tile_scores(const Scores call) {
  u64 warp = thread_index() / 32, job = divide(warp, call.count), index = divide(job, call.heads);
  if (index >= call.num_pieces) return;
  u32 which = warp - job * call.count, head = job - index * call.heads;
  Piece piece = call.pieces[index];
  const S* left = call.rows[0];
  UNROLLED for (int i = 1; i < 8; i++) left = which == i ? call.rows[i] : left;
  float* out = call.out + (which * call.heads + head) * call.cells + piece.first_cell;
  if (piece.rows <= 16) score_rows<1>(call, piece, left, head, out);
  else score_rows<2>(call, piece, left, head, out);
}

// The split turns an infinity into NaN, so a score that is not finite is computed again plainly.
__device__ __noinline__ float score_slowly(const S* query, const S* key, u32 width) {
  float sum = 0;
  for (u32 k = 0; k < width; k++) sum += query[k] * key[k];
  return sum;
}

// Eight lanes share a row. Turns the scores in `input` into each relation's `weights`.
KERNEL tile_softmax(const Softmax call) {
  Piece strip = call.strips[blockIdx.x / call.heads];
  u32 head = blockIdx.x % call.heads, row = threadIdx.x / 8, lane = threadIdx.x % 8;
  u32 end = row < strip.rows ? strip.pitch : 0;
  u64 first = strip.first_cell + row * strip.pitch;
  const float* scores = call.input + head * call.cells + first;
  for (u64 relation = blockIdx.y; relation < call.relations; relation += gridDim.y) {
    const u8* mask = call.masks + (relation * call.cells + first) / 8;
    auto score = [&](u32 i) {
      if (!(mask[i / 8] >> lane & 1)) return -infinity();
      auto of = [&](const S* rows, u32 node) { return rows + (node * call.heads + head) * call.width; };
      float product = scores[i];
      if (!is_finite(product)) product = score_slowly(of(call.queries, strip.row + row), of(call.keys, strip.column + i), call.width);
      return product * float(call.scale);
    };
    float shift = -infinity(), sum = 0;
    for (u32 i = lane; i < end; i += 8) shift = fmaxf(shift, score(i));
    shift = as_shift(group_max(shift, 8));
    for (u32 i = lane; i < end; i += 8) sum += exponential(score(i) - shift);
    float reciprocal = reciprocal_or_zero(group_sum(sum, 8));
    float* weights = call.weights + (relation * call.heads + head) * call.cells + first;
    for (u32 i = lane; i < end; i += 8)
      weights[i] = mask[i / 8] >> lane & 1 ? exponential(score(i) - shift) * reciprocal : __uint_as_float(ABSENT);
  }
}

// Turns the weights' gradients in `input` into the scores' gradient, summed over the relations.
KERNEL tile_softmax_backward(const Softmax call) {
  Piece strip = call.strips[blockIdx.x / call.heads];
  u32 head = blockIdx.x % call.heads, row = threadIdx.x / 8, lane = threadIdx.x % 8;
  u32 end = row < strip.rows ? strip.pitch : 0;
  u64 first = head * call.cells + strip.first_cell + row * strip.pitch;
  for (u64 relation = 0; relation < call.relations; relation++) {
    u64 own = relation * call.heads * call.cells + first;
    const float *weights = call.weights + own, *grads = call.input + own;
    float delta = 0, *out = call.out + first;
    for (u32 i = lane; i < end; i += 8) delta += is_absent(weights[i]) ? 0.0f : weights[i] * grads[i];
    delta = group_sum(delta, 8);
    for (u32 i = lane; i < end; i += 8) {
      float earlier = relation ? out[i] : __uint_as_float(ABSENT), weight = weights[i];
      float sum = earlier + float(call.scale) * weight * (grads[i] - delta);
      out[i] = is_absent(weight) ? earlier : is_absent(sum) ? 0.0f : sum;
    }
  }
}

// One lane's part of `apply_piece` with plain arithmetic, and without the absent cells.
template <bool TRANSPOSED>
__device__ __noinline__ void apply_slowly(const Apply& call, const Piece piece, u32 head, u32 column, u32 first_term, u32 end_term) {
  u32 g = threadIdx.x % 32 / 4, first = column + threadIdx.x % 4 * 8;
  u64 stride = call.heads * call.width, offset = head * call.width;
  for (u32 row = 0; row < piece.rows; row++) {
    if ((TRANSPOSED ? row / 2 : row) % 8 != g) continue;
    for (u32 at = first; at < first + 8 && at < call.width; at++) {
      S* out = call.terms[first_term].out + (piece.row + row) * stride + offset + at;
      float sum = call.add ? float(*out) : 0.0f;
      for (u32 term = first_term; term < end_term; term++) {
        const float* cells = call.terms[term].cells + head * call.cells + piece.first_cell;
        for (u32 k = 0; k < piece.columns; k++) {
          float cell = cells[TRANSPOSED ? k * piece.pitch + row : row * piece.pitch + k];
          if (!is_absent(cell)) sum += cell * call.terms[term].features[(piece.column + k) * stride + offset + at];
        }
      }
      *out = sum;
    }
  }
}

// out = cells features for at most 16 M output rows and 32 columns. Forward, each term has its own
// output. TRANSPOSED, the piece's rows are the tile's columns, and the terms are summed.
template <int M, bool TRANSPOSED>
INLINE void apply_piece(const Apply& call, const Piece& piece, u32 head, u32 column, u32 first_term, u32 end_term) {
  u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, width = call.width, stride = call.heads * width;
  u32 steps = (piece.columns + 7) / 8;
  float sums[M][4][4] = {};
  float2 next_a[M][2];
  Four next_b[2];
  const float* cells;
  const S* features;
  u32 term = first_term, step = steps;
  auto fetch = [&] {
    if (step == steps) {
      cells = call.terms[term].cells + head * call.cells + piece.first_cell;
      features = call.terms[term].features + u64(piece.column) * stride + head * width;
      step = 0, term++;
    }
    u32 k = 8 * step++ + 2 * t;
    UNROLLED for (int j = 0; j < 2; j++)
      next_b[j] = load4(features + u64(k + j) * stride, column + 4 * g, k + j < piece.columns ? width : 0);
    UNROLLED for (int i = 0; i < 2 * M; i++) {
      u32 row = 16 * (i / 2) + (TRANSPOSED ? 2 * g : g + 8 * (i % 2));
      bool inside = row < piece.rows && (!TRANSPOSED || k + i % 2 < piece.columns);
      u32 cell = TRANSPOSED ? (k + i % 2) * piece.pitch + row : row * piece.pitch + k;
      next_a[i / 2][i % 2] = inside ? *(const float2*)(cells + cell) : make_float2(0, 0);
    }
  };
  fetch();
#pragma unroll 1
  for (u32 left = steps * (end_term - first_term); left > 0; left--) {
    Split32 right[4][2], fragments[M][4];
    UNROLLED for (int j = 0; j < 8; j++) right[j / 2][j % 2] = split(next_b[j % 2][j / 2]);
    UNROLLED for (int i = 0; i < M; i++) {
      float2 p = next_a[i][0], q = next_a[i][1];
      fragments[i][0] = split(p.x), fragments[i][3] = split(q.y);
      fragments[i][1] = split(TRANSPOSED ? p.y : q.x), fragments[i][2] = split(TRANSPOSED ? q.x : p.y);
    }
    if (left > 1) fetch();
    UNROLLED for (int i = 0; i < M; i++) multiply(sums[i], fragments[i], right, 4);
  }
  // A feature that is not finite spoils its column in every row, so one row shows them all.
  float first_row = 0;
  UNROLLED for (int j = 0; j < 8; j++) first_row += sums[0][j / 2][j % 2];
  if (!is_finite(first_row)) return apply_slowly<TRANSPOSED>(call, piece, head, column, first_term, end_term);
  UNROLLED for (int i = 0; i < 2 * M; i++) {
    u32 row = 16 * (i / 2) + (TRANSPOSED ? 2 * g + i % 2 : g + 8 * (i % 2));
    if (row >= piece.rows) continue;
    S* out = call.terms[first_term].out + u64(piece.row + row) * stride + head * width;
    UNROLLED for (int half = 0; half < 2; half++) {
      u32 at = column + 8 * t + 4 * half;
      Four earlier = load4(out, at, call.add ? width : 0);
      store4(out, at, width, [&](int j) { return earlier[j] + sums[i / 2][j][i % 2 * 2 + half]; });
    }
  }
}

template <bool TRANSPOSED> INLINE void apply_tiles(const Apply& call) {
  u32 slabs = (call.width + 31) / 32, outputs = TRANSPOSED ? 1 : call.count;
  u64 warp = thread_index() / 32, job = divide(warp, slabs * outputs), index = divide(job, call.heads);
  if (index >= call.num_pieces) return;
  u32 part = warp - job * slabs * outputs, head = job - index * call.heads;
  u32 column = part / outputs * 32, first = part % outputs, end = TRANSPOSED ? call.count : first + 1;
  Piece piece = call.pieces[index];
  if (piece.rows <= 16) apply_piece<1, TRANSPOSED>(call, piece, head, column, first, end);
  else if (piece.rows <= 32) apply_piece<2, TRANSPOSED>(call, piece, head, column, first, end);
  else apply_piece<3, TRANSPOSED>(call, piece, head, column, first, end);
}

KERNEL __launch_bounds__(128, 4) tile_apply(const __grid_constant__ Apply call) { apply_tiles<false>(call); }
KERNEL __launch_bounds__(128, 4) tile_apply_transposed(const __grid_constant__ Apply call) { apply_tiles<true>(call); }
