/* The portable compression function: sixteen state words and sixteen message words live at once. */
#include "common.h"
#include "blake3.h"

int main(void) {
  uint8_t *b = noise(65536);
  START();
  for (int i = 0; i < N; i++) {
    blake3_hasher s;
    blake3_hasher_init(&s);
    blake3_hasher_update(&s, b, 65536);
    blake3_hasher_finalize(&s, b, 32);
    mixb(b, 32);
  }
  DONE();
}
