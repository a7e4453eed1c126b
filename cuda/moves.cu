// Kernels that move elements of any type. src/backend/calls.rs documents the arguments.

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

template <class From> INLINE void write(void* to, DType dtype, From value) {
  switch (dtype) {
    case DType::Bool: *(u8*)to = value != 0; break;
    case DType::U8: *(u8*)to = cast<u8>(value); break;
    case DType::U16: *(unsigned short*)to = cast<unsigned short>(value); break;
    case DType::U32: *(u32*)to = cast<u32>(value); break;
    case DType::U64: *(u64*)to = cast<u64>(value); break;
    case DType::I8: *(signed char*)to = cast<signed char>(value); break;
    case DType::I16: *(short*)to = cast<short>(value); break;
    case DType::I32: *(int*)to = cast<int>(value); break;
    case DType::I64: *(long long*)to = cast<long long>(value); break;
    case DType::F32: *(float*)to = value; break;
    case DType::F64: *(double*)to = value; break;
    case DType::F16: *(f16*)to = float(value); break;
    case DType::BF16: *(bf16*)to = float(value); break;
  }
}

KERNEL convert(Convert call) {
  u64 offsets[2];
  DType dtype = call.to.dtype;
  if (thread_index() >= call.walk.len) return;
  locate(call.walk, thread_index(), offsets);
  const u8* from = call.from.data + offsets[0] * call.from.size;
  u8* to = call.to.data + offsets[1] * call.to.size;
  if (call.from.dtype == dtype) return copy_element(to, from, call.to.size);
  switch (call.from.dtype) {
    case DType::Bool: case DType::U8: return write<long long>(to, dtype, *from);
    case DType::U16: return write<long long>(to, dtype, *(const unsigned short*)from);
    case DType::U32: return write<long long>(to, dtype, *(const u32*)from);
    case DType::U64: return write<u64>(to, dtype, *(const u64*)from);
    case DType::I8: return write<long long>(to, dtype, *(const signed char*)from);
    case DType::I16: return write<long long>(to, dtype, *(const short*)from);
    case DType::I32: return write<long long>(to, dtype, *(const int*)from);
    case DType::I64: return write<long long>(to, dtype, *(const long long*)from);
    case DType::F32: return write<double>(to, dtype, *(const float*)from);
    case DType::F64: return write<double>(to, dtype, *(const double*)from);
    case DType::F16: return write<double>(to, dtype, float(*(const f16*)from));
    case DType::BF16: return write<double>(to, dtype, float(*(const bf16*)from));
  }
}

// A row of blocks for each part.
KERNEL join(Join call) {
  auto part = call.parts[blockIdx.y];
  for (u64 i = thread_index(); i < part.count; i += u64(gridDim.x) * blockDim.x)
    copy_element(part.to + i * call.size, part.from + i * call.size, call.size);
}

KERNEL gather(Gather call) {
  u64 index = thread_index(), row = divide(index, call.width);
  if (row >= call.rows) return;
  u64 source = call.ids ? call.ids[row] : divide(row, call.repeat);
  u64 from = source * call.width + (index - row * call.width), zero = 0;
  if (call.winners && call.winners[from] != u32(call.ids ? row : row - source * call.repeat))
    return write(call.out + index * call.size, call.size == 2 ? DType::U16 : call.size == 4 ? DType::U32 : DType::U64, zero);
  copy_element(call.out + index * call.size, call.input + from * call.size, call.size);
}
