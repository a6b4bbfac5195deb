// GCC 12 warns inside its own header for these intrinsics, as it does all over FBGEMM.
#include <immintrin.h>

void upper_halves(const int* from, short* to) {
  __m512i shifted = _mm512_srli_epi32(_mm512_loadu_si512(from), 16);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtepi32_epi16(shifted));
}
