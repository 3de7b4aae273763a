/* setup.py puts this before every file that mingw-w64 compiles. Its own versions of these functions
   use the x87 and are several times slower than those of Windows' C library, which Python uses. */
#include <math.h>

#ifdef _UCRT
__declspec(dllimport) double exp(double), expm1(double), log(double), log1p(double), erfc(double);
#endif
