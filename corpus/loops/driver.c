/* Times `KERNEL` on as many elements as `outrigger bench` gives its own, or as its argument says. */
#include "../drivers/common.h"

#define ELEMENTS 2048

int32_t KERNEL(const void *a, const void *b, int32_t *c, size_t n);

static _Alignas(64) int32_t arrays[3][ELEMENTS];

int main(int argc, char **argv) {
  size_t n = argc > 1 ? (size_t)atoi(argv[1]) : ELEMENTS, calls = N * (n < 64 ? 64 : 1);
  CHECK(n <= ELEMENTS);
  for (size_t i = 0; i < sizeof arrays; i++)
    ((uint8_t *)arrays)[i] = rnd();
  START();
  for (size_t i = 0; i < calls; i++)
    ck += KERNEL(arrays[0], arrays[1], arrays[2], n);
  ck += arrays[2][0];
  DONE();
}
