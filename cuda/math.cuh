// Shared by all kernels. Before this file the host defines the arithmetic type `T`, the type `S` that
// rows are stored in, the other types, each kernel's parameter (src/backend/cuda/arguments.rs), and
// halves.cuh. After it comes `apply(op, a, b, c)`, written from the table in src/ir/op.rs.

constexpr u32 ALL_LANES = 0xffffffffu;
constexpr u32 NONE = 0xffffffffu;

INLINE u64 thread_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE T infinity() { return __uint_as_float(0x7f800000u); }
INLINE float exponential(float x) { return __expf(x); }
INLINE double exponential(double x) { return exp(x); }

// One instruction each, for callers that need no subnormal numbers.
#ifdef CUDA_SIM
INLINE float power_of_two(float x) { return exp2f(x); }
INLINE float reciprocal(float x) { return 1 / x; }
#else
INLINE float power_of_two(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
INLINE float reciprocal(float x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
#endif

// log(1 + e^-|x|). For z up to 1, log(1 + z) is a short series in z / (2 + z).
INLINE float softplus_excess(float x) {
  float z = power_of_two(-1.442695041f * fabsf(x)), s = z * reciprocal(2 + z), sum = 0;
  UNROLLED for (int power = 13; power > 0; power -= 2) sum = sum * (s * s) + 2.0f / power;
  return s * sum;
}
INLINE double softplus_excess(double x) { return log1p(exp(-fabs(x))); }
INLINE float logistic(float x) { return reciprocal(1 + power_of_two(-1.442695041f * x)); }
INLINE double logistic(double x) { return 1 / (1 + exp(-x)); }
// The share of a standard normal distribution that lies below `x`.
INLINE T normal_share(T x) { return T(0.5) * erfc(T(-0.7071067811865476) * x); }

// What a softmax subtracts from its scores: their maximum, unless all are masked.
INLINE T as_shift(T largest) { return largest == -infinity() ? T(0) : largest; }
INLINE T reciprocal_or_zero(T sum) { return sum == 0 ? T(0) : 1 / sum; }

// Whether `value` replaces `best` as an extremum. The first NaN wins, and a tie does not.
INLINE bool beats(T value, T best, bool largest) {
  return (largest ? value > best : value < best) || (value != value && best == best);
}

// The sum over each aligned group of `lanes` lanes. The whole warp must call it.
INLINE T group_sum(T value, int lanes) {
  UNROLLED for (int step = 16; step > 0; step /= 2)
    if (step < lanes) value += __shfl_xor_sync(ALL_LANES, value, step);
  return value;
}

INLINE T group_max(T value, int lanes) {
  UNROLLED for (int step = 16; step > 0; step /= 2)
    if (step < lanes) value = fmax(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
}

// Dropout's hashes are those of src/rng.rs, so both devices drop the same cells.
constexpr u64 GOLDEN = 0x9e3779b97f4a7c15ull;

INLINE u64 mix(u64 x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x ^ x >> 31;
}

INLINE u64 derive(u64 key, u64 index) { return mix(key ^ mix(index + GOLDEN)); }

INLINE u32 mix32(u32 x) {
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

INLINE u64 noise_key(const Noise& noise) { return derive(noise.salt, u64(noise.step ? *noise.step : 0)); }

INLINE T noise_factor(const Noise& noise, u64 key, u32 row, u32 column) {
  u32 bits = mix32(mix32(row ^ u32(key)) ^ (column * 0x9e3779b9u + u32(key >> 32)));
  return bits >= u32(noise.threshold) ? T(noise.scale) : T(0);
}

// Division that takes the much cheaper 32-bit route when it can.
INLINE u64 divide(u64 a, u64 b) { return (a | b) >> 32 ? a / b : u32(a) / u32(b); }

// Where element `index` of a walk is in each of its first `N` tensors.
template <int N> INLINE void locate(const Walk& walk, u64 index, u64 (&offsets)[N]) {
  UNROLLED for (int i = 0; i < N; i++) offsets[i] = 0;
  UNROLLED for (int axis = sizeof(walk.shape) / 8 - 1; axis >= 0; axis--) {
    if (axis >= int(walk.rank)) continue;
    u64 rest = axis ? divide(index, walk.shape[axis]) : 0, position = index - rest * walk.shape[axis];
    UNROLLED for (int i = 0; i < N; i++) offsets[i] += position * walk.strides[i][axis];
    index = rest;
  }
}
