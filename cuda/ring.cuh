// Copies into a ring in shared memory, which run while earlier slots are multiplied.

typedef Pack<float, 4> Four;

// Starts to copy 16 bytes into shared memory, or zeros if they do not exist.
INLINE void start_copy(S* to, const S* from, bool exists) {
#ifdef CUDA_SIM
  *(Four*)to = exists ? *(const Four*)from : Four{};
#else
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               : : "r"(u32(__cvta_generic_to_shared(to))), "l"(from), "r"(exists ? 16 : 0) : "memory");
#endif
}

// Ends a group of copies, and waits until at most PENDING groups are under way.
template <int PENDING> INLINE void finish_copies() {
#ifndef CUDA_SIM
  asm volatile("cp.async.commit_group;\n cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
#endif
}

// Whether a lane's sums are finite. If not, the split of the factors may have made an infinity NaN.
INLINE bool are_finite(const float (&sums)[2][2][4][4]) {
  float zero = 0;
  UNROLLED for (int i = 0; i < 64; i++) zero += 0 * sums[i / 32][i / 16 % 2][i / 4 % 4][i % 4];
  return zero == 0;
}
