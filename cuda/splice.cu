// Makes one list from many parts, each scaled and shifted. A column of blocks copies each part.

KERNEL splice(Parts call) {
  Part part = call.parts[blockIdx.x];
  for (u64 i = blockIdx.y * blockDim.x + threadIdx.x; i < part.len; i += gridDim.y * blockDim.x)
    call.out[part.to + i] = min((part.from ? part.from[i] : u32(i)) * part.scale + part.shift, u32(call.last));
}
