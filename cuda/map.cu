// One element-wise operation. src/backend/calls.rs documents the arguments.
//
// The host defines `settle`, which may overwrite fields of the call with the constants that they hold.
// The compiler then leaves out the other operations and ways to load, and the loads overlap.

template <class E, int N> INLINE void map_input(const MapInput& input, u64 offset, T (&values)[N]) {
  const E* data = (const E*)input.data + offset;
  if (input.is_tensor && input.step) {
    Numbers<E, N> run = *(const Numbers<E, N>*)data;
    UNROLLED for (int j = 0; j < N; j++) values[j] = run[j];
  } else {
    T value = input.is_tensor ? T(*data) : T(input.constant);
    UNROLLED for (int j = 0; j < N; j++) values[j] = value;
  }
}

// With `N` above 1, the last axis is a multiple of `N` and is read with a step of 0 or 1.
template <int N> INLINE void map(const Map& call) {
  u64 index = thread_index() * N, offsets[3];
  if (index >= call.walk.len) return;
  locate(call.walk, index, offsets);
  T values[3][N];
  UNROLLED for (int i = 0; i < 3; i++) {
    if (NARROW && call.inputs[i].narrow) map_input<S>(call.inputs[i], offsets[i], values[i]);
    else map_input<T>(call.inputs[i], offsets[i], values[i]);
  }
  UNROLLED for (int j = 0; j < N; j++) values[0][j] = apply(call.op, values[0][j], values[1][j], values[2][j]);
  auto result = [&](int j) { return values[0][j]; };
  if (NARROW && call.narrow) *(Numbers<S, N>*)((S*)call.out + index) = Numbers<S, N>::of(result);
  else *(Numbers<T, N>*)((T*)call.out + index) = Numbers<T, N>::of(result);
}

KERNEL map_scalar(Map call) { settle(call), map<1>(call); }
KERNEL map_vector(Map call) { settle(call), map<NARROW ? 8 : 4>(call); }
