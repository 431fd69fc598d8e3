#include "common.h"
#include "lz4.h"

int main(int argc, char **argv) {
  const int n = 1 << 18, bound = LZ4_compressBound(n);
  char *plain = (char *)(SECOND_INPUT ? records : text)(n), *packed = malloc(bound), *back = malloc(n);
  START();
  for (int i = 0; i < N; i++) {
    int size = LZ4_compress_default(plain, packed, n, bound);
    CHECK(LZ4_decompress_safe(packed, back, size, n) == n);
    mix(size);
  }
  mixb(back, n);
  DONE();
}
