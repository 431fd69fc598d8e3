/* WASI has no `longjmp`, and the scripts raise no error. */
#include <stdlib.h>
typedef int jmp_buf;
#define setjmp(buffer) 0
#define longjmp(buffer, value) abort()
