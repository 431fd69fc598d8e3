/* A loop takes two arrays, a third that it may write to, a count and a number. Each array has room for four times the count. */
#include <stddef.h>
#include <stdint.h>

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef float f32;
typedef double f64;

#define LOOP(name, type, ...) u64 name(const type *a, const type *b, type *c, size_t n, type k) { __VA_ARGS__; }
#define EACH for (size_t i = 0; i < n; i++)
#define ABS(x) ((x) < 0 ? -(x) : (x))
#define MIN(x, y) ((x) < (y) ? (x) : (y))
#define MAX(x, y) ((x) > (y) ? (x) : (y))
