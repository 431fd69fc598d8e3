// Just enough WASI for a module from wasm2c that reads the clock and prints.
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include "m.h"
struct w2c_wasi__snapshot__preview1 { wasm_rt_memory_t *memory; };
#define WASI(name, ...) w2c_wasi__snapshot__preview1_##name(struct w2c_wasi__snapshot__preview1 *w, __VA_ARGS__)
#define AT(address) (w->memory->data + (address))
u32 WASI(clock_time_get, u32 id, u64 precision, u32 out) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  *(u64 *)AT(out) = t.tv_sec * 1000000000ull + t.tv_nsec;
  return 0;
}
u32 WASI(fd_write, u32 fd, u32 pieces, u32 count, u32 out) {
  u32 *piece = (u32 *)AT(pieces), total = 0;
  for (; count--; piece += 2) total += write(fd, AT(piece[0]), piece[1]);
  *(u32 *)AT(out) = total;
  return 0;
}
u32 WASI(fd_fdstat_get, u32 fd, u32 out) { memset(AT(out), 0, 24); return 0; }
u32 WASI(fd_seek, u32 fd, u64 offset, u32 whence, u32 out) { return 70; }
u32 WASI(fd_close, u32 fd) { return 0; }
// The C library exits unless it is told that there are no open folders and no variables.
u32 WASI(fd_prestat_get, u32 fd, u32 out) { return 8; }
u32 WASI(environ_sizes_get, u32 count, u32 size) { *(u32 *)AT(count) = *(u32 *)AT(size) = 0; return 0; }
u32 WASI(environ_get, u32 pointers, u32 text) { return 0; }
void WASI(proc_exit, u32 status) { exit(status); }
int main(void) {
  static w2c_m module;
  struct w2c_wasi__snapshot__preview1 wasi;
  wasm_rt_init();
  wasm2c_m_instantiate(&module, &wasi);
  wasi.memory = w2c_m_memory(&module);
  w2c_m_0x5Fstart(&module);
}
