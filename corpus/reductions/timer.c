/* Times calls of one loop. */
#include <time.h>

#include "loop.h"

/* `k` is passed both ways, since a loop takes it in the register for its type. */
typedef u64 Loop(const void *a, const void *b, void *c, size_t n, u64 k, f64 float_k);

u64 nanoseconds(Loop *loop, const void *a, const void *b, void *c, size_t n, size_t calls, u64 *result) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  while (calls--)
    *result = loop(a, b, c, n, 77, 0);
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (end.tv_sec - start.tv_sec) * 1000000000ull + end.tv_nsec - start.tv_nsec;
}
