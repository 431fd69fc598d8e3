#include "common.h"
#include "crypto_stream_salsa20.h"

/* A stand-in for sodium/utils.c, which needs mmap and signals. */
void sodium_memzero(void *const p, const size_t n) { memset(p, 0, n); }

int main(void) {
  uint8_t *b = noise(65536), *key = noise(32), *nonce = noise(8);
  START();
  for (int i = 0; i < N; i++) {
    crypto_stream_salsa20_xor(b, b, 65536, nonce, key);
    memcpy(key, b, 32);
  }
  mixb(b, 65536);
  DONE();
}
