// The steps of an edge network. src/backend/cuda/network_source.rs writes the kernel that calls them.
//
// A block takes ROWS consecutive edges. It has a row of shared memory for each, which holds COLUMNS
// numbers, laid out by src/ir/phases.rs, and then the edge's ids. All warps work on a product
// together. Between products a team of eight lanes has EACH consecutive edges to itself, and walks
// their rows 32 columns at a time, so that a lane has four columns of each.
//
// The host defines ROWS, COLUMNS, LISTS and POSITIONS, ALIGNED if the tensors allow 16-byte loads, and
// LONG if the loops are too long to unroll. Only a network in `float` has products, and so columns.

// The pitch puts the rows that half a warp reads for a product into different banks.
constexpr int EACH = ROWS / 32, PITCH = COLUMNS + 8, WARPS = 8;
constexpr int DESTINATION_LIST = 1, EDGE_LIST = 2, NO_LIST = -1;
constexpr int COLUMN_STEPS = LONG ? 1 : 8 / EACH;

// A lane's share of a node: four columns of each of its rows, or with LEN 1 each row's number.
template <int LEN> struct Value {
  T x[EACH][LEN];
  INLINE T operator()(int row, int i) const { return x[row][LEN > 1 ? i : 0]; }
};

#define EACH_ROW UNROLLED for (int row = 0; row < EACH; row++)
#define EACH_CELL(LEN) EACH_ROW UNROLLED for (int i = 0; i < (LEN); i++)
// The lanes of a team loop together, also where some are past the width.
#define EACH_COLUMN(WIDTH) \
  _Pragma("unroll COLUMN_STEPS") for (u32 from = 0, column = 4 * lane.member; from < (WIDTH); from += 32, column += 32)

template <int LEN> INLINE Value<LEN> filled(T number) {
  Value<LEN> out;
  EACH_CELL(LEN) out.x[row][i] = number;
  return out;
}

template <Op OP, int LEN, class A, class B, class C> INLINE Value<LEN> map(const A& a, const B& b, const C& c) {
  Value<LEN> out;
  EACH_CELL(LEN) out.x[row][i] = apply(OP, a(row, i), b(row, i), c(row, i));
  return out;
}

template <int WIDTH> INLINE bool within(u32 column) { return WIDTH % 32 == 0 || column < WIDTH; }
template <int WIDTH> constexpr int SHARE = WIDTH > 1 ? 4 : 1;

template <bool LARGEST, int WIDTH> INLINE void include(Value<1>& total, const Value<4>& value, u32 column) {
  EACH_CELL(4) {
    T& own = total.x[row][0];
    if (within<WIDTH>(column + i)) own = LARGEST ? fmax(own, value(row, i)) : own + value(row, i);
  }
}

template <bool LARGEST> INLINE void conclude(Value<1>& total) {
  EACH_ROW total.x[row][0] = LARGEST ? group_max(total(row, 0), 8) : group_sum(total(row, 0), 8);
}

// Four numbers at once. With GLOBAL, a load is of a constant, and a store is the first to leave the cache.
template <bool GLOBAL> INLINE void load_four(const float* from, bool exists, float* to) {
  float4 pack = !exists ? float4{} : GLOBAL ? __ldg((const float4*)from) : *(const float4*)from;
  to[0] = pack.x, to[1] = pack.y, to[2] = pack.z, to[3] = pack.w;
}

template <bool GLOBAL> INLINE void load_four(const double* from, bool exists, double* to) {
  UNROLLED for (int i = 0; i < 4; i += 2) {
    double2 pack = !exists ? double2{} : GLOBAL ? __ldg((const double2*)(from + i)) : *(const double2*)(from + i);
    to[i] = pack.x, to[i + 1] = pack.y;
  }
}

template <bool GLOBAL, class P> INLINE void store_pack(P* to, P pack) {
  if constexpr (GLOBAL) __stcs(to, pack);
  else *to = pack;
}

template <bool GLOBAL> INLINE void store_four(float* to, float a, float b, float c, float d) {
  store_pack<GLOBAL>((float4*)to, make_float4(a, b, c, d));
}

template <bool GLOBAL> INLINE void store_four(double* to, double a, double b, double c, double d) {
  store_pack<GLOBAL>((double2*)to, make_double2(a, b));
  store_pack<GLOBAL>((double2*)to + 1, make_double2(c, d));
}

// Reads the lane's columns of a row that is WIDTH long. If PACKED, the row has room for a whole pack.
template <int WIDTH, bool PACKED, class E, class V> INLINE void get(const E* from, u32 column, V& value, int row) {
  if constexpr (PACKED && WIDTH > 1) {
    load_four<false>(from + column, within<WIDTH>(column), value.x[row]);
  } else {
    UNROLLED for (int i = 0; i < SHARE<WIDTH>; i++)
      if (within<WIDTH>(column + i)) value.x[row][i] = from[column + i];
  }
}

// Writes them.
template <int WIDTH, bool PACKED, bool GLOBAL = false, class E, class V> INLINE void put(E* to, u32 column, const V& value, int row) {
  if (PACKED && within<WIDTH>(column + 3)) {
    store_four<GLOBAL>(to + column, value(row, 0), value(row, 1), value(row, 2), value(row, 3));
  } else if (!PACKED || WIDTH % 4) {
    UNROLLED for (int i = 0; i < 4; i++)
      if (within<WIDTH>(column + i)) to[column + i] = value(row, i);
  }
}

struct Lane {
  const Network& call;
  float* tile;
  u32 team, member, ids[LISTS][EACH];

  INLINE float* line(int row) const { return tile + (team + 32 * row) * PITCH; }
  INLINE u32 position(int row) const { return blockIdx.x * ROWS + EACH * team + row; }
  INLINE bool exists(int row) const { return position(row) < u32(call.len); }
  INLINE u32 id(int list, int row) const {
    return list == NO_LIST ? 0 : list == POSITIONS ? min(position(row), u32(call.len) - 1) : ids[list][row];
  }

  // Before each loop, so that the ids take no registers during a product.
  INLINE void recall() {
    UNROLLED for (int list = 0; list < LISTS; list++) EACH_ROW ids[list][row] = __float_as_uint(line(row)[COLUMNS + list]);
  }

  // Rows past the strip's end repeat its last edge, and write nothing.
  INLINE void open() {
    const u32* list = call.lists[0];
    UNROLLED for (int i = 1; i < LISTS; i++) list = member == i ? call.lists[i] : list;
    EACH_ROW line(row)[COLUMNS + member] = __uint_as_float(__ldg(list + min(position(row), u32(call.len) - 1)));
    __syncwarp();
    recall();
  }

  // WIDTH elements from OFFSET of a feed's row. A u32 is a winner.
  template <class E, int LIST, int STRIDE, int OFFSET, int WIDTH> INLINE auto load(int feed, u32 column) const {
    Value<SHARE<WIDTH>> out = {};
    EACH_ROW {
      const E* from = (const E*)call.feeds[feed] + u64(id(LIST, row)) * STRIDE + OFFSET + column;
      if constexpr (ALIGNED && WIDTH > 1 && (STRIDE | OFFSET) % 4 == 0 && E(0.5) != 0) {
        load_four<true>(from, within<WIDTH>(column), out.x[row]);
      } else {
        UNROLLED for (int i = 0; i < SHARE<WIDTH>; i++) {
          E element = within<WIDTH>(column + i) ? __ldg(from + i) : E(0);
          out.x[row][i] = sizeof(E) == 4 && E(0.5) == 0 ? T(u32(element) == id(EDGE_LIST, row)) : T(element);
        }
      }
    }
    return out;
  }

  // Columns of a product's result.
  template <int PLACE, int WIDTH> INLINE auto read(u32 column) const {
    Value<SHARE<WIDTH>> out = {};
    EACH_ROW get<WIDTH, PLACE % 4 == 0>(line(row) + PLACE, column, out, row);
    return out;
  }

  template <int WIDTH> INLINE auto keep(int dropout, u32 column) const {
    Value<SHARE<WIDTH>> out;
    u64 key = noise_key(call.noises[dropout]);
    EACH_CELL(SHARE<WIDTH>) out.x[row][i] = noise_factor(call.noises[dropout], key, id(EDGE_LIST, row), column + i);
    return out;
  }

  // Part of the next product's left factor.
  template <int PLACE, int WIDTH, class V> INLINE void stage(const V& value, u32 column) const {
    EACH_ROW put<WIDTH, PLACE % 4 == 0>(line(row) + PLACE, column, value, row);
  }

  template <bool BY_EDGE, int STRIDE, int OFFSET, int WIDTH, class V> INLINE void store(int index, const V& value, u32 column) const {
    EACH_ROW {
      T* to = call.stores[index] + u64(BY_EDGE ? id(EDGE_LIST, row) : position(row)) * STRIDE + OFFSET;
      if (exists(row)) put<WIDTH, (STRIDE | OFFSET) % 4 == 0, true>(to, column, value, row);
    }
  }

  // Each warp has a partial sum of its own, and each of its four teams one of the four columns.
  template <int STRIDE, int OFFSET> INLINE T* partial(int index, u32 column) const {
    return call.stores[index] + u64(blockIdx.x * WARPS + team / 4) * STRIDE + OFFSET + column + team % 4;
  }

  template <int STRIDE, int OFFSET, int WIDTH> INLINE T so_far(int index, u32 column) const {
    return within<WIDTH>(column + team % 4) ? *partial<STRIDE, OFFSET>(index, column) : 0;
  }

  template <int STRIDE, int OFFSET, int WIDTH, class V> INLINE void total(int index, T before, const V& value, u32 column) const {
    T sums[4] = {};
    EACH_CELL(4) sums[i] += exists(row) ? value(row, i) : 0;
    bool high = team & 2, odd = team & 1;
    UNROLLED for (int i = 0; i < 2; i++)
      sums[i] = (high ? sums[2 + i] : sums[i]) + __shfl_xor_sync(ALL_LANES, high ? sums[i] : sums[2 + i], 16);
    T sum = (odd ? sums[1] : sums[0]) + __shfl_xor_sync(ALL_LANES, odd ? sums[0] : sums[1], 8);
    if (within<WIDTH>(column + team % 4)) *partial<STRIDE, OFFSET>(index, column) = before + sum;
  }

  // Multiplies the DEPTH columns from FACTOR by a padded weight, into the columns from PLACE. A warp
  // takes 32 columns of 16 M rows. A lane's inner indices t and t + 4 stand for the neighbours 2t and
  // 2t + 1, and column g of its fragment j for column 4g + j. The weight is interleaved such that a
  // warp's load is one run of memory.
  template <int FACTOR, int DEPTH, int PLACE, int WIDTH> INLINE void product(int index) const {
    constexpr int STEPS = (DEPTH + 7) / 8, SLABS = (WIDTH + 31) / 32;
    constexpr int ACROSS = SLABS > 4 ? 8 : SLABS > 2 ? 4 : SLABS;
    constexpr int M = ROWS * ACROSS > 128 ? ROWS * ACROSS / 128 : 1;
    if (DEPTH + member < 8 * STEPS) EACH_ROW line(row)[FACTOR + DEPTH + member] = 0;

    u32 warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    u32 slab = warp % ACROSS, first = warp / ACROSS * 16 * M;
    bool works = (SLABS == ACROSS || slab < SLABS) && (ROWS * ACROSS >= 128 || first < ROWS);
    const float4* weight = (const float4*)call.weights[index] + 32 * slab + threadIdx.x % 32;
    float* rows = tile + (first + g) * PITCH;
    // The weight's rows are on their way for some steps before they are used.
    constexpr int AHEAD = M > 2 ? 2 : 4;
    float4 ring[AHEAD][2] = {};
    auto fetch = [&](float4 (&to)[2], int step) {
      UNROLLED for (int i = 0; i < 2; i++) to[i] = __ldg(weight + (2 * min(step, STEPS - 1) + i) * 32 * SLABS);
    };
    if (works) UNROLLED for (int step = 0; step < AHEAD; step++) fetch(ring[step], step);
    __syncthreads();

    float sums[M][4][4] = {};
    if (works) {
#pragma unroll 1
      for (int round = 0; round < STEPS; round += AHEAD) UNROLLED for (int slot = 0; slot < AHEAD; slot++) {
        int step = round + slot;
        if (STEPS % AHEAD && step >= STEPS) break;
        auto& next = ring[slot];
        Halves right[4][2];
        UNROLLED for (int i = 0; i < 2; i++) {
          right[0][i] = split(next[i].x), right[1][i] = split(next[i].y);
          right[2][i] = split(next[i].z), right[3][i] = split(next[i].w);
        }
        fetch(next, step + AHEAD);
        UNROLLED for (int m = 0; m < M; m++) {
          const float* from = rows + 16 * m * PITCH + FACTOR + 8 * step + 2 * t;
          float2 upper = *(const float2*)from, lower = *(const float2*)(from + 8 * PITCH);
          Halves left[4] = {split(upper.x), split(lower.x), split(upper.y), split(lower.y)};
          multiply(sums[m], left, right, 4);
        }
      }
    }
    // The result may take the factor's place.
    __syncthreads();
    if (works) {
      UNROLLED for (int m = 0; m < M; m++)
        UNROLLED for (int i = 0; i < 4; i++)
          *(float4*)(rows + (16 * m + i / 2 * 8) * PITCH + PLACE + 32 * slab + 8 * t + i % 2 * 4) =
              make_float4(sums[m][0][i], sums[m][1][i], sums[m][2][i], sums[m][3][i]);
    }
    __syncthreads();
  }
};
