#include <inttypes.h>
#include <stdio.h>

uint64_t read_big_endian(const uint8_t *bytes);

int main(void) {
  const uint8_t bytes[] = {0x11, 0x22, 0x33, 0x44, 0x55, 0x66, 0x77, 0x88};
  printf("%" PRIx64 "\n", read_big_endian(bytes));
}
