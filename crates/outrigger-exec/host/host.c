/* Runs machine code for outrigger-exec, and survives its traps.
 *
 * Everything on the pipes is a 64-bit word in the machine's byte order, or a run of bytes of a stated length.
 * We first send the addresses of the code and of the memory, then the library routines as (length, name, address),
 * ending with length 0. Then we serve requests until the input ends:
 *   LOAD enforces_bti length code
 *   CALL entry arguments_length arguments memory_length chunks   ->   signal pc arguments chunks
 * Chunks are (offset, CHUNK bytes), ending with the offset memory_length. A request leaves out those that are zero, and
 * a reply those that the call has not changed.
 * The entry point takes a pointer to the arguments and overwrites them with its results.
 */
#define _GNU_SOURCE
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

#ifndef PROT_BTI
#define PROT_BTI 0
#endif

enum { LOAD = 1, CALL = 2 };
enum { PAGE = 1 << 16, CODE_SIZE = 64 << 20, ARGUMENTS_SIZE = 1 << 16 };

/* In our own image, so that a near call reaches the routines below. */
static uint8_t code_space[CODE_SIZE + PAGE];
static _Alignas(16) uint8_t arguments[ARGUMENTS_SIZE];
static uint8_t memory_before[MEMORY_SIZE];
static uint8_t signal_stack[1 << 18];
static sigjmp_buf escape;
static volatile uint64_t trap_pc;

#define UNARY(name, type) static type call_##name(type x) { return name(x); }
UNARY(ceilf, float) UNARY(floorf, float) UNARY(truncf, float) UNARY(nearbyintf, float)
UNARY(ceil, double) UNARY(floor, double) UNARY(trunc, double) UNARY(nearbyint, double)
static float call_fmaf(float x, float y, float z) { return fmaf(x, y, z); }
static double call_fma(double x, double y, double z) { return fma(x, y, z); }
static void *call_memcpy(void *to, const void *from, size_t n) { return memcpy(to, from, n); }
static void *call_memmove(void *to, const void *from, size_t n) { return memmove(to, from, n); }
static void *call_memset(void *to, int byte, size_t n) { return memset(to, byte, n); }
static int call_memcmp(const void *a, const void *b, size_t n) { return memcmp(a, b, n); }

/* Cranelift calls this where there is no SSSE3. */
typedef uint8_t bytes16 __attribute__((vector_size(16)));
static bytes16 call_pshufb(bytes16 table, bytes16 mask) {
  bytes16 result = {0};
  for (int i = 0; i < 16; i++)
    result[i] = mask[i] & 0x80 ? 0 : table[mask[i] & 15];
  return result;
}

/* An outline stack probe must keep every register, and the stack here needs no probing. */
void call_probestack(void);
__asm__(".text\ncall_probestack: ret");

static void receive(void *to, uint64_t length, uint64_t capacity) {
  if (length > capacity || fread(to, 1, length, stdin) != length)
    exit(0);
}

static uint64_t receive_word(void) {
  uint64_t word;
  receive(&word, sizeof word, sizeof word);
  return word;
}

static void send_word(uint64_t word) { fwrite(&word, sizeof word, 1, stdout); }

static void send_routine(const char *name, uintptr_t address) {
  send_word(strlen(name));
  fputs(name, stdout);
  send_word(address);
}

static void on_signal(int signal, siginfo_t *info, void *context) {
  (void)info;
#ifdef __aarch64__
  trap_pc = ((ucontext_t *)context)->uc_mcontext.pc;
#else
  trap_pc = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
#endif
  siglongjmp(escape, signal);
}

/* Counts processor time, so that a busy machine does not end a call early. */
static void limit_time(long seconds) {
  struct itimerval timer = {.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_VIRTUAL, &timer, NULL);
}

static void call(uint8_t *code, uint8_t *memory) {
  void (*entry)(uint8_t *) = (void (*)(uint8_t *))(code + receive_word());
  uint64_t arguments_length = receive_word();
  receive(arguments, arguments_length, ARGUMENTS_SIZE);
  uint64_t memory_length = receive_word();
  memset(memory_before, 0, memory_length);
  for (uint64_t offset; (offset = receive_word()) < memory_length;)
    receive(memory_before + offset, CHUNK, MEMORY_SIZE - offset);
  memcpy(memory, memory_before, memory_length);
  limit_time(CALL_SECONDS);
  int signal = sigsetjmp(escape, 1);
  if (signal == 0)
    entry(arguments);
  limit_time(0);
  send_word(signal == SIGVTALRM ? UINT64_MAX : (uint64_t)signal);
  send_word(trap_pc);
  fwrite(arguments, 1, arguments_length, stdout);
  for (uint64_t offset = 0; offset < memory_length; offset += CHUNK) {
    if (memcmp(memory + offset, memory_before + offset, CHUNK)) {
      send_word(offset);
      fwrite(memory + offset, 1, CHUNK, stdout);
    }
  }
  send_word(memory_length);
}

int main(void) {
  uint8_t *code = (uint8_t *)(((uintptr_t)code_space + PAGE - 1) & -(uintptr_t)PAGE);
  uint8_t *guarded = mmap(NULL, GUARD_SIZE + MEMORY_SIZE + GUARD_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  uint8_t *memory = guarded + GUARD_SIZE;
  if (guarded == MAP_FAILED || mprotect(memory, MEMORY_SIZE, PROT_READ | PROT_WRITE)) {
    perror("cannot map memory");
    return 1;
  }
  sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  const int signals[] = {SIGILL, SIGSEGV, SIGBUS, SIGFPE, SIGTRAP, SIGVTALRM};
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
    sigaction(signals[i], &action, NULL);

  /* A request or a reply is then one system call. */
  static char input[1 << 16], output[1 << 16];
  setvbuf(stdin, input, _IOFBF, sizeof input);
  setvbuf(stdout, output, _IOFBF, sizeof output);

  send_word((uintptr_t)code);
  send_word((uintptr_t)memory);
#define ROUTINE(cranelift_name, name) send_routine(#cranelift_name, (uintptr_t)call_##name);
  ROUTINE(CeilF32, ceilf) ROUTINE(FloorF32, floorf) ROUTINE(TruncF32, truncf) ROUTINE(NearestF32, nearbyintf)
  ROUTINE(CeilF64, ceil) ROUTINE(FloorF64, floor) ROUTINE(TruncF64, trunc) ROUTINE(NearestF64, nearbyint)
  ROUTINE(FmaF32, fmaf) ROUTINE(FmaF64, fma) ROUTINE(X86Pshufb, pshufb) ROUTINE(Probestack, probestack)
  ROUTINE(Memcpy, memcpy) ROUTINE(Memmove, memmove) ROUTINE(Memset, memset) ROUTINE(Memcmp, memcmp)
  send_word(0);

  for (;;) {
    fflush(stdout);
    if (receive_word() == CALL) {
      call(code, memory);
      continue;
    }
    int guard = receive_word() ? PROT_BTI : 0;
    uint64_t length = receive_word();
    mprotect(code, length, PROT_READ | PROT_WRITE);
    receive(code, length, CODE_SIZE);
    /* A CPU without BTI refuses the guard, and takes any target. */
    if (mprotect(code, length, PROT_READ | PROT_EXEC | guard))
      mprotect(code, length, PROT_READ | PROT_EXEC);
    __builtin___clear_cache((char *)code, (char *)code + length);
  }
}
