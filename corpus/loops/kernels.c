/* The loops of `outrigger bench`'s array kernels. Each takes two arrays, a third to write to, and a length. */
#include <stdint.h>
#include <stdlib.h>

#define REDUCE(name, type, total_type, start, step)                                                          \
  int32_t name(const type *a, const type *b, int32_t *c, size_t n) {                                         \
    total_type s = start;                                                                                    \
    for (size_t i = 0; i < n; i++)                                                                           \
      step;                                                                                                  \
    return s;                                                                                                \
  }

REDUCE(sum_of_u8, uint8_t, uint32_t, 0, s += a[i])
REDUCE(sum_of_i16, int16_t, uint32_t, 0, s += a[i])
REDUCE(sum_of_i32, int32_t, uint32_t, 0, s += a[i])
REDUCE(dot_product_of_u8, uint8_t, uint32_t, 0, s += a[i] * b[i])
REDUCE(dot_product_of_i16, int16_t, uint32_t, 0, s += a[i] * b[i])
REDUCE(dot_product_of_i32, uint32_t, uint32_t, 0, s += a[i] * b[i])
REDUCE(minimum_of_u8, uint8_t, uint8_t, UINT8_MAX, s = a[i] < s ? a[i] : s)
REDUCE(minimum_of_i16, int16_t, int16_t, INT16_MAX, s = a[i] < s ? a[i] : s)
REDUCE(minimum_of_i32, int32_t, int32_t, INT32_MAX, s = a[i] < s ? a[i] : s)
REDUCE(count_of_u8, uint8_t, uint32_t, 0, s += a[i] > 100)
REDUCE(count_of_i32, int32_t, uint32_t, 0, s += a[i] > 100)
REDUCE(differences_of_u8, uint8_t, uint32_t, 0, s += abs(a[i] - b[i]))
REDUCE(differences_of_i16, int16_t, uint32_t, 0, s += abs(a[i] - b[i]))
REDUCE(map_of_i32, uint32_t, uint32_t, 0, c[i] = a[i] + b[i])
REDUCE(polynomial_hash, uint8_t, uint32_t, 0, s = s * 31 + a[i])
