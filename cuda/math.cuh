// Shared by all kernels. The host defines the arithmetic type `T` and prepends this file.
//
// A kernel takes one struct whose members are all eight bytes wide. The host fills it as a list of
// words in the same order. NVRTC has no standard headers, so none is used.

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void
#define UNROLLED _Pragma("unroll")

constexpr u32 ALL_LANES = 0xffffffffu;
constexpr u32 NONE = 0xffffffffu;

// `N` elements that load and store as one.
template <class E, int N> struct alignas(sizeof(E) * N > 16 ? 16 : sizeof(E) * N) Pack { E x[N]; };

INLINE u64 thread_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE T infinity() { return __uint_as_float(0x7f800000u); }
INLINE float exponential(float x) { return __expf(x); }
INLINE double exponential(double x) { return exp(x); }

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

// In the order of `Op` in src/plan/op.rs, which documents them.
enum class Op {
  Identity, Neg, Exp, Log, Sqrt, Abs, Relu, Elu, Sigmoid, Tanh, Softplus, Add, Sub, Mul, Div, Max,
  Min, LeakyRelu, AtLeast, TimesSign, EluGrad, SigmoidGrad, TanhGrad, Select, LeakyReluGrad
};

INLINE T apply(Op op, T a, T b, T c) {
  switch (op) {
    case Op::Identity: return a;
    case Op::Neg: return -a;
    case Op::Exp: return exponential(a);
    case Op::Log: return log(a);
    case Op::Sqrt: return sqrt(a);
    case Op::Abs: return fabs(a);
    case Op::Relu: return a < 0 ? T(0) : a;
    case Op::Elu: return a > 0 ? a : expm1(a);
    case Op::Sigmoid: return 1 / (1 + exp(-a));
    case Op::Tanh: return tanh(a);
    case Op::Softplus: return (a < 0 ? T(0) : a) + log1p(exp(-fabs(a)));
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Max: return beats(b, a, true) ? b : a;
    case Op::Min: return beats(b, a, false) ? b : a;
    case Op::LeakyRelu: return a > 0 ? a : a * b;
    case Op::AtLeast: return a >= b;
    case Op::TimesSign: return b > 0 ? a : b < 0 ? -a : T(0);
    case Op::EluGrad: return b > 0 ? a : a * (b + 1);
    case Op::SigmoidGrad: return a * b * (1 - b);
    case Op::TanhGrad: return a * (1 - b * b);
    case Op::Select: return a != 0 ? b : c;
    default: return b > 0 ? a : a * c;
  }
}

// A dropout mask. The hashes are those of src/rng.rs, so both devices drop the same cells.
struct Noise {
  const double* step;
  u64 salt, threshold;
  double scale;

  static INLINE u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
  }

  static INLINE u32 mix32(u32 x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
  }

  INLINE u64 key() const { return mix(salt ^ mix(u64(step ? *step : 0) + 0x9e3779b97f4a7c15ull)); }

  INLINE T factor(u64 key, u32 row, u32 column) const {
    u32 bits = mix32(mix32(row ^ u32(key)) ^ (column * 0x9e3779b9u + u32(key >> 32)));
    return bits >= u32(threshold) ? T(scale) : T(0);
  }
};

// Division that takes the much cheaper 32-bit route when it can.
INLINE u64 divide(u64 a, u64 b) { return (a | b) >> 32 ? a / b : u32(a) / u32(b); }

// A shape that `N` tensors walk together.
template <int N> struct Walk {
  u64 len, rank, shape[8], strides[N][8];

  INLINE void locate(u64 index, u64 (&offsets)[N]) const {
    UNROLLED for (int i = 0; i < N; i++) offsets[i] = 0;
    UNROLLED for (int axis = 7; axis >= 0; axis--) {
      if (axis >= int(rank)) continue;
      u64 rest = axis ? divide(index, shape[axis]) : 0, position = index - rest * shape[axis];
      UNROLLED for (int i = 0; i < N; i++) offsets[i] += position * strides[i][axis];
      index = rest;
    }
  }
};
