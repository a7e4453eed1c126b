// The steps of an edge network. src/backend/cuda/network_source.rs writes the kernel that calls them.
//
// A block takes ROWS consecutive edges. It has a row of shared memory for each, which holds COLUMNS
// numbers, laid out by src/ir/phases.rs, and then the edge's ids. All warps work on a product
// together. Between products a team of eight lanes has EACH consecutive edges to itself, and walks
// their rows 32 columns at a time, so that a lane has four columns of each.
//
// The host defines ROWS, COLUMNS, PITCH, LISTS and POSITIONS, ALIGNED if the tensors allow loads of
// four elements, and LONG if the loops are too long to unroll. Only a network that computes in `float`
// has products, and so columns. They hold numbers of type `Cell`, in which the products' factors are.

constexpr int EACH = ROWS / 32, WARPS = 8;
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

template <bool GLOBAL, bool BRAIN> INLINE void load_four(const Half<BRAIN>* from, bool exists, float* to) {
  uint2 pack = !exists ? uint2{} : GLOBAL ? __ldg((const uint2*)from) : *(const uint2*)from;
  UNROLLED for (int i = 0; i < 4; i++) to[i] = part<BRAIN>(i < 2 ? pack.x : pack.y, i % 2);
}

template <class E> INLINE E load_one(const E* from) { return __ldg(from); }
template <bool BRAIN> INLINE float load_one(const Half<BRAIN>* from) { return part<BRAIN>(__ldg(&from->bits), false); }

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

template <bool GLOBAL, bool BRAIN> INLINE void store_four(Half<BRAIN>* to, float a, float b, float c, float d) {
  store_pack<GLOBAL>((uint2*)to, make_uint2(pair<BRAIN>(a, b), pair<BRAIN>(c, d)));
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

// Where a row is in the tile. In 16 bits, two rows that are read together lie four apart, so that
// they and any eight rows use different banks.
INLINE u32 tile_row(u32 row) { return NARROW ? (row & ~7u) | row % 2 * 4 | row % 8 / 2 : row; }

struct Lane {
  const Network& call;
  Cell* tile;
  u32 team, member, ids[LISTS][EACH];

  INLINE Cell* line(int row) const { return tile + (tile_row(team) + 32 * row) * PITCH; }
  INLINE u32* names(int row) const { return (u32*)(line(row) + COLUMNS); }
  INLINE u32 position(int row) const { return blockIdx.x * ROWS + EACH * team + row; }
  INLINE bool exists(int row) const { return position(row) < u32(call.len); }
  INLINE u32 id(int list, int row) const {
    return list == NO_LIST ? 0 : list == POSITIONS ? min(position(row), u32(call.len) - 1) : ids[list][row];
  }

  // Before each loop, so that the ids take no registers during a product.
  INLINE void recall() {
    UNROLLED for (int list = 0; list < LISTS; list++) EACH_ROW ids[list][row] = names(row)[list];
  }

  // Rows past the strip's end repeat its last edge, and write nothing.
  INLINE void open() {
    const u32* list = call.lists[0];
    UNROLLED for (int i = 1; i < LISTS; i++) list = member == i ? call.lists[i] : list;
    EACH_ROW names(row)[member] = __ldg(list + min(position(row), u32(call.len) - 1));
    __syncwarp();
    recall();
  }

  // WIDTH elements from OFFSET of a feed's row. A u32 is a winner.
  template <class E, int LIST, int STRIDE, int OFFSET, int WIDTH> INLINE auto load(int feed, u32 column) const {
    Value<SHARE<WIDTH>> out = {};
    EACH_ROW {
      const E* from = (const E*)call.feeds[feed] + u64(id(LIST, row)) * STRIDE + OFFSET + (WIDTH > 4 ? column : 0);
      if constexpr (ALIGNED && WIDTH > 1 && (STRIDE | OFFSET) % 4 == 0 && !SAME<E, u8> && !SAME<E, u32>) {
        load_four<true>(from, within<WIDTH>(column), out.x[row]);
      } else {
        UNROLLED for (int i = 0; i < SHARE<WIDTH>; i++) {
          auto element = within<WIDTH>((WIDTH > 4 ? column : 0) + i) ? load_one(from + i) : 0;
          out.x[row][i] = SAME<E, u32> ? T(u32(element) == id(EDGE_LIST, row)) : T(element);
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

  template <class E, bool BY_EDGE, int STRIDE, int OFFSET, int WIDTH, class V> INLINE void store(int index, const V& value, u32 column) const {
    EACH_ROW {
      E* to = (E*)call.stores[index] + u64(BY_EDGE ? id(EDGE_LIST, row) : position(row)) * STRIDE + OFFSET;
      if (exists(row)) put<WIDTH, (STRIDE | OFFSET) % 4 == 0, true>(to, column, value, row);
    }
  }

  // Each warp has a partial sum of its own, and each of its four teams one of the four columns.
  template <int STRIDE, int OFFSET> INLINE T* partial(int index, u32 column) const {
    return (T*)call.stores[index] + u64(blockIdx.x * WARPS + team / 4) * STRIDE + OFFSET + column + team % 4;
  }

  template <int STRIDE, int OFFSET, int WIDTH> INLINE T so_far(int index, u32 column) const {
    return within<WIDTH>(column + team % 4) ? *partial<STRIDE, OFFSET>(index, column) : 0;
  }

  template <int STRIDE, int OFFSET, int WIDTH, class V> INLINE void total(int index, T before, const V& value, u32 column) const {
    T sums[4] = {};
    EACH_ROW if (exists(row)) UNROLLED for (int i = 0; i < 4; i++) sums[i] += value(row, i);
    bool high = team & 2, odd = team & 1;
    UNROLLED for (int i = 0; i < 2; i++)
      sums[i] = (high ? sums[2 + i] : sums[i]) + __shfl_xor_sync(ALL_LANES, high ? sums[i] : sums[2 + i], 16);
    T sum = (odd ? sums[1] : sums[0]) + __shfl_xor_sync(ALL_LANES, odd ? sums[0] : sums[1], 8);
    if (within<WIDTH>(column + team % 4)) *partial<STRIDE, OFFSET>(index, column) = before + sum;
  }
};
