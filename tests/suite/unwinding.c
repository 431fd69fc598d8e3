/* Unwinds through `wrapped`, and prints values that only its unwind information can put back in their registers. */
#include <stdio.h>
#include <stdlib.h>
#include <unwind.h>

long wrapped(long *words, int leaves_early);

static long words[32];
static volatile long seed = 1;
static struct _Unwind_Exception exception;

static _Unwind_Reason_Code go_on(int version, _Unwind_Action actions, _Unwind_Exception_Class class,
                                 struct _Unwind_Exception *own, struct _Unwind_Context *context, void *data) {
  if (actions & _UA_END_OF_STACK)
    exit(0);
  return _URC_NO_REASON;
}

void unwind(void) { _Unwind_ForcedUnwind(&exception, go_on, 0); }

struct five {
  long a, b, c, d, e;
};

static inline void print(struct five *it) { printf("%ld %ld %ld %ld %ld\n", it->a, it->b, it->c, it->d, it->e); }

int main(void) {
  __attribute__((cleanup(print))) struct five kept = {seed, seed + 1, seed + 2, seed + 3, seed + 4};
  wrapped(words, 1);
  wrapped(words, 0);
  return 1;
}
