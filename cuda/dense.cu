// Arithmetic on dense tensors. src/backend/calls.rs documents the arguments.

KERNEL dropout(Dropout call) {
  u64 key = noise_key(call.noise), first = u64(blockIdx.x) * blockDim.x * 4 + threadIdx.x;
  UNROLLED for (int i = 0; i < 4; i++) {
    u64 index = first + i * blockDim.x, row = divide(index, call.width);
    if (row >= call.rows) return;
    u32 id = call.row_ids ? call.row_ids[row] : u32(row);
    call.out[index] = call.input[index] * noise_factor(call.noise, key, id, index - row * call.width);
  }
}

// Passes `load(i)` to `use` for each `i` below `count`, in order, with several loads in flight.
template <class Load, class Use> INLINE void each_loaded(u32 count, Load load, Use use) {
  constexpr int AHEAD = 8;
  for (u32 first = 0; first < count; first += AHEAD) {
    decltype(load(0)) values[AHEAD];
    UNROLLED for (int i = 0; i < AHEAD; i++) values[i] = load(min(first + i, count - 1));
    UNROLLED for (int i = 0; i < AHEAD; i++)
      if (first + i < count) use(values[i]);
  }
}

INLINE const u8* mask_row(const Mask& mask, u64 row, u64 width) {
  return mask.bytes ? mask.bytes + row % mask.rows * width : mask.bytes;
}

// A sum in which a thread has four columns, which share their factor.
KERNEL sum_columns(Reduction call) {
  u64 part = divide(4 * thread_index(), call.inner), column = 4 * thread_index() - part * call.inner;
  u64 row = divide(part, call.pieces), first = (part - row * call.pieces) * call.piece, per_row = call.factors_a_row;
  if (row >= call.outer) return;
  const S* input = call.input + (row * call.len + first) * call.inner + column;
  const T* factors = call.factors + (row * call.len + first) * per_row + divide(column, divide(call.inner, per_row));
  struct Term { Numbers<S, 4> values; T factor; };
  Pack<T, 4> sums = {};
  auto load = [&](u32 i) { return Term{*(const Numbers<S, 4>*)(input + i * call.inner), call.factors ? factors[i * per_row] : T(1)}; };
  each_loaded(min(call.piece, call.len - first), load, [&](const Term& own) {
    if (own.factor != 0) UNROLLED for (int j = 0; j < 4; j++) sums.x[j] += own.factor * own.values[j];
  });
  ((Pack<T, 4>*)call.out)[thread_index()] = sums;
}

// `lanes` lanes share one output element.
KERNEL reduce(Reduction call) {
  u64 index = divide(thread_index(), call.lanes), part = divide(index, call.inner);
  u64 row = divide(part, call.pieces), first = (part - row * call.pieces) * call.piece;
  u32 lanes = call.lanes, lane = threadIdx.x & (lanes - 1);
  u64 count = row < call.outer ? min(call.piece, call.len - first) : 0;
  const S* input = call.input + (row * call.len + first) * call.inner + (index - part * call.inner);
  T result = 0;
  u32 winner = NONE;
  if (call.factors) {
    u64 per_row = call.factors_a_row, own = divide(index - part * call.inner, divide(call.inner, per_row));
    const T* factors = call.factors + (row * call.len + first) * per_row + own;
    auto load = [&](u32 i) {
      u64 at = u64(i) * lanes + lane;
      return Pack<T, 2>{{factors[at * per_row], input[at * call.inner]}};
    };
    each_loaded((count + lanes - 1 - lane) / lanes, load, [&](Pack<T, 2> pair) { result += pair.x[0] != 0 ? pair.x[0] * pair.x[1] : T(0); });
    result = group_sum(result, lanes);
  } else if (call.by == Reduce::Sum) {
    each_loaded((count + lanes - 1 - lane) / lanes, [&](u32 i) { return input[(u64(i) * lanes + lane) * call.inner]; },
                [&](T value) { result += value; });
    result = group_sum(result, lanes);
  } else {
    const u8* mask = mask_row(call.mask, row, call.len);
    bool largest = call.by == Reduce::Max;
    for (u64 i = lane; i < count; i += lanes) {
      T value = input[i * call.inner];
      if ((!mask || mask[i]) && (winner == NONE || beats(value, result, largest))) result = value, winner = i;
    }
    for (int step = lanes / 2; step > 0; step /= 2) {
      T value = __shfl_xor_sync(ALL_LANES, result, step);
      u32 rival = __shfl_xor_sync(ALL_LANES, winner, step);
      bool better = rival < winner ? !beats(result, value, largest) : beats(value, result, largest);
      if (rival != NONE && (winner == NONE || better)) result = value, winner = rival;
    }
  }
  if (lane || !count) return;
  call.out[index] = result;
  if (call.winners) call.winners[index] = winner;
}

// `lanes` lanes share one row.
KERNEL rows(RowKernel call) {
  u32 lanes = call.lanes, lane = threadIdx.x & (lanes - 1);
  u64 row = thread_index() >> __popc(lanes - 1), width = row < call.rows ? call.width : 0;
  const S *input = call.input + row * width, *other = call.other + (row - divide(row, call.other_rows) * call.other_rows) * width;
  S* out = call.out + row * width;
  T sum = 0;
  if (call.op == RowOp::SoftmaxGrad || call.op == RowOp::Dot) {
    using Wide = Numbers<S, 16 / sizeof(S)>;
    if ((u64(call.input) | u64(call.other) | call.width * sizeof(S)) % 16 == 0) {
      for (u64 first = lane, packs = width * sizeof(S) / 16; first < packs; first += 4 * lanes) {
        Wide a[4] = {}, b[4] = {};
        UNROLLED for (int i = 0; i < 4; i++)
          if (first + i * lanes < packs) a[i] = ((const Wide*)input)[first + i * lanes], b[i] = ((const Wide*)other)[first + i * lanes];
        UNROLLED for (int i = 0; i < 4; i++)
          UNROLLED for (u32 k = 0; k < 16 / sizeof(S); k++) sum += a[i][k] * b[i][k];
      }
    } else {
#pragma unroll 4
      for (u64 i = lane; i < width; i += lanes) sum += input[i] * other[i];
    }
    sum = group_sum(sum, lanes);
    if (call.op == RowOp::SoftmaxGrad)
      for (u64 i = lane; i < width; i += lanes) out[i] = input[i] * (other[i] - sum);
    else if (width && !lane)
      call.sums[row * call.stride] = sum;
    return;
  }
  const u8* mask = mask_row(call.mask, row, width);
  auto score = [&](u64 i) { return mask && !mask[i] ? -infinity() : T(input[i]); };
  T shift = -infinity();
  for (u64 i = lane; i < width; i += lanes) shift = fmax(shift, score(i));
  shift = as_shift(group_max(shift, lanes));
  for (u64 i = lane; i < width; i += lanes) sum += exp(score(i) - shift);
  sum = group_sum(sum, lanes);
  u64 label = call.op == RowOp::CrossEntropy && width ? call.labels[row] : ~0ull;
  for (u64 i = lane; i < width; i += lanes) {
    out[i] = exp(score(i) - shift) * reciprocal_or_zero(sum) - T(i == label);
    if (i == label) call.sums[row] = log(sum) - (input[i] - shift);
  }
}

KERNEL scatter(Scatter call) {
  u64 group = divide(thread_index(), call.width), column = thread_index() - group * call.width;
  if (group >= call.groups) return;
  u64 to = call.ids[group] * call.width + column;
  u32 first = call.offsets[group], end = call.offsets[group + 1], winner = NONE;
  T result = call.by == Reduce::Sum ? T(call.out[to]) : T(0);
#pragma unroll 4
  for (u32 i = first; i < end; i++) {
    u32 position = call.positions[i];
    T value = call.input[position * call.width + column];
    if (call.by == Reduce::Sum) result += value;
    else if (i == first || beats(value, result, call.by == Reduce::Max)) result = value, winner = position;
  }
  call.out[to] = result;
  if (call.winners) call.winners[to] = winner;
}

KERNEL update(Update call) {
  __shared__ T adam_rate, correction;
  double rate = call.clock[0], step = call.clock[1];
  if (!threadIdx.x) {
    adam_rate = rate / (1 - pow(call.beta1, step));
    correction = 1 / sqrt(1 - pow(call.beta2, step));
  }
  __syncthreads();
  u64 i = thread_index();
  if (i >= call.len || (call.proceed && *call.proceed == 0)) return;
  T param = call.param[i], grad = call.grad[i] + T(call.coupled_decay) * param;
  param *= T(1 - rate * call.decoupled_decay);
  T first = T(call.beta1) * call.first[i] + (call.second ? T(1 - call.beta1) * grad : grad);
  call.first[i] = first;
  if (!call.second) {
    call.param[i] = param - T(rate) * first;
    return;
  }
  T second = call.second[i] = T(call.beta2) * call.second[i] + T(1 - call.beta2) * grad * grad;
  call.param[i] = param - adam_rate * first / (sqrt(second) * correction + T(call.epsilon));
}

// A thread for each query. A warp reads the same keys, and the sorted list lives in the output.
KERNEL top_k(TopK call) {
  constexpr int BLOCK = 16;
  u64 row = thread_index(), k = call.k;
  if (row >= call.num_queries) return;
  T *best = call.scores + row * k, worst = 0;
  u32* ids = call.ids + row * k;
  auto better = [](T a, T b) { return a > b || (b != b && a == a); };
  for (u64 first = 0; first < call.num_keys; first += BLOCK) {
    int count = min(u64(BLOCK), call.num_keys - first);
    T merit[BLOCK] = {};  // Larger is better, so distances are negated until the end.
    for (u64 axis = 0; axis < call.width; axis++) {
      T x = call.queries[row * call.width + axis];
      const T* line = call.keys + axis * call.num_keys + first;
      UNROLLED for (int i = 0; i < BLOCK; i++) {
        T key = i < count ? line[i] : T(0);
        merit[i] += call.by_distance ? (x - key) * (key - x) : x * key;
      }
    }
    UNROLLED for (int i = 0; i < BLOCK; i++) {
      u64 id = first + i, place = min(id, k - 1);
      if (i >= count || (id >= k && !better(merit[i], worst))) continue;
      for (; place && better(merit[i], best[place - 1]); place--)
        best[place] = best[place - 1], ids[place] = ids[place - 1];
      best[place] = merit[i], ids[place] = id;
      worst = best[min(id, k - 1)];
    }
  }
  if (call.by_distance)
    for (u64 i = 0; i < k; i++) best[i] = fabs(best[i]);
}

// Combines the partial results of split rows in order, a thread for each element.
KERNEL merge(Merge call) {
  u64 width = max(call.width, 1ull), cell = divide(thread_index(), width), column = thread_index() - cell * width;
  u64 index = divide(cell, call.heads), head = cell - index * call.heads;
  if (index >= call.num_splits) return;
  Split split = call.splits[index];
  if (!split.count) return;
  u64 first = split.first_slot * call.heads + head, to = split.row * call.heads + head;
  auto part = [&](u32 i) { return (first + i * call.heads) * width + column; };
  T result = call.adding ? T(call.out[to * width + column]) : T(0);
  if (!call.softmax && call.by == Reduce::Sum) {
    each_loaded(split.count, [&](u32 i) { return call.partial[part(i)]; }, [&](T value) { result += value; });
  } else if (call.softmax) {
    // A part is its shift, the reciprocal of its sum (0 if all is masked), and its value.
    auto load = [&](u32 i) {
      Pack<T, 2> own = ((const Pack<T, 2>*)call.partial_extra)[2 * (first + i * call.heads)];
      return Pack<T, 4>{{own.x[0], own.x[1], call.width ? call.partial[part(i)] : T(0), 0}};
    };
    Pack<T, 4> earlier = call.earlier ? ((const Pack<T, 4>*)call.earlier)[to] : Pack<T, 4>{};
    T shift = earlier.x[1] != 0 ? earlier.x[0] : -infinity();
    each_loaded(split.count, load, [&](Pack<T, 4> own) { shift = own.x[1] != 0 ? fmax(shift, own.x[0]) : shift; });
    shift = as_shift(shift);
    T sum = earlier.x[1] != 0 ? exponential(earlier.x[0] - shift) / earlier.x[1] : T(0);
    result *= sum;
    each_loaded(split.count, load, [&](Pack<T, 4> own) {
      T mass = own.x[1] != 0 ? exponential(own.x[0] - shift) / own.x[1] : T(0);
      sum += mass, result += mass * own.x[2];
    });
    result *= reciprocal_or_zero(sum);
    if (!column) ((Pack<T, 4>*)call.extra)[to] = {{shift, reciprocal_or_zero(sum), 0, 0}};
  } else {
    u32 winner = NONE;
    for (u32 i = 0; i < split.count; i++) {
      u32 rival = ((const u32*)call.partial_extra)[part(i)];
      T value = call.partial[part(i)];
      if (rival != NONE && (winner == NONE || beats(value, result, call.by == Reduce::Max))) result = value, winner = rival;
    }
    ((u32*)call.extra)[to * width + column] = winner;
  }
  if (call.width) call.out[to * width + column] = result;
}
