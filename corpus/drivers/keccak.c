/* SHA3-256 on an unrolled Keccak permutation, with twenty-five lanes live at once. */
#include "common.h"
#include "fips202.h"

int main(void) {
  uint8_t *b = noise(65536), digest[32];
  START();
  for (int i = 0; i < N; i++) {
    sha3_256(digest, b, 65536);
    memcpy(b, digest, 32);
    mixb(digest, 32);
  }
  DONE();
}
