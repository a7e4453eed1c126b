// An edge network's `f32` product of at most eight inner indices, without tensor cores. So short a sum
// has less error than the split of its factors would add. Each team multiplies its own rows, by a
// weight that is laid out as for products.cuh.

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
