/* Compile one loop for each instruction set and choose among them at run time. */
#ifndef PYFH_DISPATCH_H
#define PYFH_DISPATCH_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Sums keep this many partial results, so they round alike on every instruction set. */
#define PYFH_LANES 8
#define PYFH_WHOLE_ROWS(n) (((n) + PYFH_LANES - 1) & -PYFH_LANES)

#if defined(__GNUC__)
#define PYFH_INLINE static inline __attribute__((always_inline))
#define PYFH_COLD static __attribute__((noinline, cold, unused))
#define PYFH_RARELY(condition) __builtin_expect(!!(condition), 0)
#define PYFH_ALIGNED __attribute__((aligned(32)))
#define PYFH_PREFETCH __builtin_prefetch
#else
#define PYFH_INLINE static __inline
#define PYFH_COLD static
#define PYFH_RARELY(condition) (condition)
#define PYFH_ALIGNED
#define PYFH_PREFETCH(address, writing) ((void)0)
#endif

/* A loop over independent lanes. A compiler must not unroll it before it vectorises it. */
#if defined(__clang__)
#define PYFH_EACH_LANE(k)                                                    \
    _Pragma("clang loop vectorize(assume_safety) vectorize_width(8)")        \
    for (int k = 0; k < PYFH_LANES; k++)
#elif defined(__GNUC__)
#define PYFH_EACH_LANE(k) \
    _Pragma("GCC ivdep") _Pragma("GCC unroll 2") for (int k = 0; k < PYFH_LANES; k++)
#else
#define PYFH_EACH_LANE(k) for (int k = 0; k < PYFH_LANES; k++)
#endif

/* A short loop that must unroll, for the loop over lanes around it to vectorise; and one over four
   lanes, which must not. */
#if defined(__clang__)
#define PYFH_UNROLLED _Pragma("clang loop unroll(full)")
#define PYFH_ROLLED _Pragma("clang loop vectorize(assume_safety) vectorize_width(4)")
#elif defined(__GNUC__)
#define PYFH_UNROLLED _Pragma("GCC unroll 8")
#define PYFH_ROLLED _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#else
#define PYFH_UNROLLED
#define PYFH_ROLLED
#endif

static int pyfh_level = 0; /* 0: baseline, 1: AVX2, 2: AVX-512 */

#if defined(__GNUC__) && defined(__x86_64__)
#define PYFH_X86

/* Each module calls this once. PYFH_SIMD caps the choice. */
PYFH_INLINE int pyfh_choose_level(void) {
    const char *cap = getenv("PYFH_SIMD");
    int most = !cap ? 2 : !strcmp(cap, "baseline") ? 0 : !strcmp(cap, "avx2") ? 1 : 2;
    int best = __builtin_cpu_supports("avx2") ? 1 : 0;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        best = 2;
    return pyfh_level = best < most ? best : most;
}

/* Tells the compiler, so that it drops the code for the other levels. */
#define PYFH_AT_LEVEL(level) if (pyfh_level != level) __builtin_unreachable();

/* Defines the void function `name`; the braces that follow are its body. */
#define PYFH_VECTOR(name, params, args)                                                   \
    PYFH_INLINE void name##_body params;                                                  \
    __attribute__((noinline))                                                             \
    static void name##_base params { PYFH_AT_LEVEL(0) name##_body args; }                 \
    __attribute__((target("avx2")))                                                       \
    static void name##_avx2 params { PYFH_AT_LEVEL(1) name##_body args; }                 \
    __attribute__((target("avx512f,avx512dq,avx512vl")))                                  \
    static void name##_avx512 params { PYFH_AT_LEVEL(2) name##_body args; }               \
    static inline void name params {                                                      \
        (pyfh_level == 2 ? name##_avx512 : pyfh_level ? name##_avx2 : name##_base) args;  \
    }                                                                                     \
    PYFH_INLINE void name##_body params

#else

PYFH_INLINE int pyfh_choose_level(void) { return pyfh_level; }
#define PYFH_VECTOR(name, params, args) static void name params

#endif

PYFH_INLINE uint64_t pyfh_bits(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

PYFH_INLINE double pyfh_from_bits(uint64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Unlike fmin and fmax, these become single vector instructions. */
PYFH_INLINE double pyfh_min(double a, double b) { return a < b ? a : b; }
PYFH_INLINE double pyfh_max(double a, double b) { return a > b ? a : b; }

/* A constant that the compiler cannot see. Given one that it can, GCC turns those into three. */
PYFH_INLINE double pyfh_hidden(double constant) {
    volatile double hidden = constant;
    return hidden;
}

/* Choices as bit masks: compilers turn nested conditionals into branches, which do not vectorise. */
typedef int64_t pyfh_mask;

PYFH_INLINE pyfh_mask pyfh_less(double a, double b) { return -(pyfh_mask)(a < b); }

PYFH_INLINE double pyfh_choose(pyfh_mask mask, double yes, double no) {
    return pyfh_from_bits((pyfh_bits(yes) & mask) | (pyfh_bits(no) & ~mask));
}

#endif
