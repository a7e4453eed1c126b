// The first lines of every kernel's source. NVRTC has no standard headers.

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void
#define UNROLLED _Pragma("unroll")

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
template <bool BRAIN> struct Half;
typedef Half<true> bf16;
typedef Half<false> f16;
