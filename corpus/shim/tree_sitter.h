/* Only time limits and debug graphs use these, which WASI lacks. */
#include <time.h>
#include <unistd.h>
#define clock() 0
#define dup(file) -1
