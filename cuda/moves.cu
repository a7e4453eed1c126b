// Kernels that move elements of any type. src/backend/calls.rs documents the arguments.

// In the order of `DType` in src/dtype.rs. The host converts the two 16-bit float types itself.
enum DType : u64 { BOOL, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64 };

INLINE void copy_element(void* to, const void* from, u64 size) {
  switch (size) {
    case 1: *(u8*)to = *(const u8*)from; break;
    case 2: *(unsigned short*)to = *(const unsigned short*)from; break;
    case 4: *(u32*)to = *(const u32*)from; break;
    case 8: *(u64*)to = *(const u64*)from; break;
    default: *(uint4*)to = *(const uint4*)from;
  }
}

template <class To, class From> INLINE To cast(From value) {
  constexpr bool is_signed = To(-1) < To(0), from_float = From(0.5) != From(0);
  constexpr To high = To(~0ull >> (64 - 8 * sizeof(To) + is_signed)), low = is_signed ? -high - 1 : 0;
  if (from_float && (value != value || value <= From(low) || value >= From(high)))
    return value != value ? To(0) : value > 0 ? high : low;
  return To(value);
}

template <class From> INLINE void write(void* to, u64 dtype, From value) {
  switch (dtype) {
    case BOOL: *(u8*)to = value != 0; break;
    case U8: *(u8*)to = cast<u8>(value); break;
    case U16: *(unsigned short*)to = cast<unsigned short>(value); break;
    case U32: *(u32*)to = cast<u32>(value); break;
    case U64: *(u64*)to = cast<u64>(value); break;
    case I8: *(signed char*)to = cast<signed char>(value); break;
    case I16: *(short*)to = cast<short>(value); break;
    case I32: *(int*)to = cast<int>(value); break;
    case I64: *(long long*)to = cast<long long>(value); break;
    case F32: *(float*)to = value; break;
    default: *(double*)to = value;
  }
}

struct Convert {
  Walk<2> walk;
  struct { u8* data; u64 dtype, size; } from, to;
};

KERNEL convert(Convert call) {
  u64 offsets[2], dtype = call.to.dtype;
  if (thread_index() >= call.walk.len) return;
  call.walk.locate(thread_index(), offsets);
  const u8* from = call.from.data + offsets[0] * call.from.size;
  u8* to = call.to.data + offsets[1] * call.to.size;
  if (call.from.dtype == dtype) return copy_element(to, from, call.to.size);
  switch (call.from.dtype) {
    case BOOL: case U8: return write<long long>(to, dtype, *from);
    case U16: return write<long long>(to, dtype, *(const unsigned short*)from);
    case U32: return write<long long>(to, dtype, *(const u32*)from);
    case U64: return write<u64>(to, dtype, *(const u64*)from);
    case I8: return write<long long>(to, dtype, *(const signed char*)from);
    case I16: return write<long long>(to, dtype, *(const short*)from);
    case I32: return write<long long>(to, dtype, *(const int*)from);
    case I64: return write<long long>(to, dtype, *(const long long*)from);
    case F32: return write<double>(to, dtype, *(const float*)from);
    default: return write<double>(to, dtype, *(const double*)from);
  }
}

struct Join {
  u64 size;
  struct { const u8* from; u8* to; u64 count; } parts[128];
};

// A row of blocks for each part.
KERNEL join(Join call) {
  auto part = call.parts[blockIdx.y];
  for (u64 i = thread_index(); i < part.count; i += u64(gridDim.x) * blockDim.x)
    copy_element(part.to + i * call.size, part.from + i * call.size, call.size);
}

struct Gather { u64 size, rows, width, repeat; const u32 *ids, *winners; const u8* input; u8* out; };

KERNEL gather(Gather call) {
  u64 index = thread_index(), row = divide(index, call.width);
  if (row >= call.rows) return;
  u64 source = call.ids ? call.ids[row] : divide(row, call.repeat);
  u64 from = source * call.width + (index - row * call.width), zero = 0;
  if (call.winners && call.winners[from] != u32(call.ids ? row : row - source * call.repeat))
    return write(call.out + index * call.size, call.size == 4 ? U32 : U64, zero);
  copy_element(call.out + index * call.size, call.input + from * call.size, call.size);
}
