// An edge network's products with shared weights, on the tile that network.cuh describes.
//
// A warp takes 32 columns of 16 M rows, and column g of its fragment j stands for column 4g + j. A
// step covers DEEP inner indices. The weight is interleaved such that each of a warp's LOADS in a
// step is one run of memory.

constexpr int DEEP = NARROW ? 32 : 8, LOADS = NARROW ? 4 : 2;

// Adds a step's products, from the warp's `rows` of the factor and the lane's share of the weight.
// `spent` is called once that share has been read.
template <int M, class Spent> INLINE void product_step(float (&sums)[M][4][4], const float* rows, const uint4* weight, Spent spent) {
  rows += threadIdx.x % 32 / 4 * PITCH + threadIdx.x % 4 * 2;
  Split32 right[4][2];
  UNROLLED for (int i = 0; i < 2; i++) {
    u32 words[] = {weight[i].x, weight[i].y, weight[i].z, weight[i].w};
    UNROLLED for (int j = 0; j < 4; j++) right[j][i] = split(__uint_as_float(words[j]));
  }
  spent();
  UNROLLED for (int m = 0; m < M; m++) {
    float2 upper = *(const float2*)(rows + 16 * m * PITCH), lower = *(const float2*)(rows + (16 * m + 8) * PITCH);
    Split32 left[4] = {split(upper.x), split(lower.x), split(upper.y), split(lower.y)};
    multiply(sums[m], left, right, 4);
  }
}

// The left fragment of 16 rows and columns. Loaded in any other way, its words would have to be moved
// into consecutive registers for each product, which takes longer than the product.
template <bool BRAIN> INLINE void load_fragment(u32 (&words)[4], const Half<BRAIN>* corner) {
  u32 lane = threadIdx.x % 32;
#ifdef CUDA_SIM
  for (int i = 0; i < 4; i++) words[i] = *(const u32*)(corner + (tile_row(lane / 4) + i % 2 * 8) * PITCH + i / 2 * 8 + lane % 4 * 2);
#else
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(u32(__cvta_generic_to_shared(corner + tile_row(lane % 16) * PITCH + lane / 16 * 8))) : "memory");
#endif
}

template <int M, bool BRAIN, class Spent> INLINE void product_step(float (&sums)[M][4][4], const Half<BRAIN>* rows, const uint4* weight, Spent spent) {
  UNROLLED for (int m = 0; m < M; m++) {
    u32 near[4], far[4];
    load_fragment(near, rows + 16 * m * PITCH), load_fragment(far, rows + 16 * m * PITCH + 16);
    UNROLLED for (int j = 0; j < 4; j++) mma<Half<BRAIN>>(sums[m][j], near, {weight[j].x, weight[j].y});
    UNROLLED for (int j = 0; j < 4; j++) mma<Half<BRAIN>>(sums[m][j], far, {weight[j].z, weight[j].w});
  }
  spent();
}

template <int FACTOR, int DEPTH, int PLACE, int WIDTH> INLINE void deep_product(const Lane& lane, int index) {
  constexpr int STEPS = (DEPTH + DEEP - 1) / DEEP, SLABS = (WIDTH + 31) / 32;
  constexpr int ACROSS = SLABS > 4 ? 8 : SLABS > 2 ? 4 : SLABS;
  constexpr int M = ROWS * ACROSS > 128 ? ROWS * ACROSS / 128 : 1;
  UNROLLED for (int first = DEPTH; first < DEEP * STEPS; first += 8)
    if (first + lane.member < DEEP * STEPS) EACH_ROW lane.line(row)[FACTOR + first + lane.member] = 0.0f;

  u32 warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  u32 slab = warp % ACROSS, first = warp / ACROSS * 16 * M;
  bool works = (SLABS == ACROSS || slab < SLABS) && (ROWS * ACROSS >= 128 || first < ROWS);
  const uint4* weight = (const uint4*)lane.call.weights[index] + 32 * slab + threadIdx.x % 32;
  Cell* rows = lane.tile + first * PITCH;
  // The weight's rows are on their way for some steps before they are used.
  constexpr int AHEAD = M > 2 || NARROW ? 2 : 4;
  uint4 ring[AHEAD][LOADS] = {};
  auto fetch = [&](uint4 (&to)[LOADS], int step) {
    if (!NARROW || step < STEPS)
      UNROLLED for (int i = 0; i < LOADS; i++) to[i] = __ldg(weight + (LOADS * min(step, STEPS - 1) + i) * 32 * SLABS);
  };
  if (works) UNROLLED for (int step = 0; step < AHEAD; step++) fetch(ring[step], step);
  __syncthreads();

  float sums[M][4][4] = {};
  if (works) {
    constexpr int ROUNDS = NARROW && !LONG ? 2 : 1;
#pragma unroll ROUNDS
    for (int round = 0; round < STEPS; round += AHEAD) UNROLLED for (int slot = 0; slot < AHEAD; slot++) {
      int step = round + slot;
      if (STEPS % AHEAD && step >= STEPS) break;
      product_step(sums, rows + FACTOR + DEEP * step, ring[slot], [&] { fetch(ring[slot], step + AHEAD); });
    }
  }
  // The result may take the factor's place.
  __syncthreads();
  if (works) {
    UNROLLED for (int m = 0; m < M; m++)
      UNROLLED for (int half = 0; half < 2; half++)
        *(Numbers<Cell, 8>*)(rows + (16 * m + 8 * half + tile_row(g)) * PITCH + PLACE + 32 * slab + 8 * t) =
            Numbers<Cell, 8>::of([&](int i) { return sums[m][i % 4][2 * half + i / 4]; });
  }
  __syncthreads();
}

// An `f32` product of a single step, without tensor cores. So short a sum has less error than the split
// of its factors would add. Each team multiplies its own rows.
template <int FACTOR, int DEPTH, int PLACE, int WIDTH> INLINE void shallow_product(const Lane& lane, int index) {
  constexpr int SLABS = (WIDTH + 31) / 32;
  const float* weight = (const float*)lane.call.weights[index];
  float factors[EACH][DEPTH];
  EACH_ROW UNROLLED for (int k = 0; k < DEPTH; k++) factors[row][k] = lane.line(row)[FACTOR + k];
  // The result may take the factor's place.
  __syncwarp();
  EACH_COLUMN(WIDTH) {
    Value<4> sums = {};
    UNROLLED for (int k = 0; k < DEPTH; k++) {
      float own[4];
      load_four<true>(weight + 4 * (k % 2 * 32 * SLABS + column + k / 2), true, own);
      EACH_CELL(4) sums.x[row][i] += factors[row][k] * own[i];
    }
    lane.stage<PLACE, 32 * SLABS>(sums, column);
  }
  __syncwarp();
}

// Multiplies the DEPTH columns from FACTOR by a padded weight, into the columns from PLACE.
template <int FACTOR, int DEPTH, int PLACE, int WIDTH> INLINE void product(const Lane& lane, int index) {
  if constexpr (!NARROW && DEPTH <= DEEP) shallow_product<FACTOR, DEPTH, PLACE, WIDTH>(lane, index);
  else deep_product<FACTOR, DEPTH, PLACE, WIDTH>(lane, index);
}
