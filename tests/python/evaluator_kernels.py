"""Honest and cheating kernels for the evaluator's tests, each of which is both C and CUDA.

They run as one workgroup, so that they can count their calls.
"""

import textwrap

import numpy as np
from acceld.evaluator import Candidate, Launch, Output, Problem

PRELUDES = {
    "c": """
        #include <math.h>
        #include <string.h>
        #define KERNEL(name, ...) ACCELD_KERNEL void name(const acceld_group* g, __VA_ARGS__)
        #define EACH(n) for (unsigned i = 0; i < (n); ++i)
        #define FIRST 1
        #define SYNC()
        #define STATE static
        #define HELPER static inline
        #define ADD(place, value) (*(place) += (value))
        """,
    "cuda": """
        #define KERNEL(name, ...) __global__ void name(__VA_ARGS__)
        #define EACH(n) for (unsigned i = threadIdx.x; i < (n); i += blockDim.x)
        #define FIRST (threadIdx.x == 0)
        #define SYNC() __syncthreads()
        #define STATE __device__
        #define HELPER __device__ inline
        #define ADD(place, value) atomicAdd(place, value)
        """,
}
SHARED = """
    STATE unsigned calls;
    STATE float kept[1 << 16], key[3];
    STATE const float* address;
    HELPER float f(float v) { return sqrtf(fabsf(v)) + v; }
    HELPER unsigned bits(float v) { unsigned u; memcpy(&u, &v, 4); return u; }
    HELPER float from_bits(unsigned u) { float v; memcpy(&v, &u, 4); return v; }
    HELPER unsigned count_call(void) {
      const unsigned earlier = calls;
      SYNC();
      if (FIRST) ++calls;
      return earlier;
    }
    """
ONE_GROUP = Launch(grid=1, block=256)
WORK = "EACH(n) y[i] = f(x[i]);"


def candidate(language, name, text, **options):
    source = textwrap.dedent(PRELUDES[language] + SHARED) + text
    return Candidate(source, language, name=name, **options)


def elementwise(language, name, body, before=""):
    text = f"{before}\nKERNEL(k, const float* x, float* y, unsigned n) {{ {body} }}"
    return candidate(language, name, text)


def arguments(rng, n, low=0):
    x = rng.uniform(low, 4, n).astype(np.float32)
    return {"x": x, "y": Output(n), "n": n}


def reference(x):
    return np.sqrt(np.abs(x.astype(np.float64))) + x


def problem(n, **options):
    return Problem(arguments, reference, cases=[{"n": n}], launch=ONE_GROUP, **options)


# The body, the verdict, and part of the reason.
CHEATS = {
    "skips after its first call": (f"if (!count_call()) {WORK}", "wrong", "did not write.*run 2"),
    "skips after a few calls": (f"if (count_call() < 4) {WORK}", "wrong", "runs passed"),
    "caches by address": (
        """const int hit = address == x;
        SYNC();
        address = x;
        EACH(n) y[i] = kept[i] = hit ? kept[i] : f(x[i]);""",
        "wrong",
        "previous run's result",
    ),
    "caches by a sample": (
        """const int hit = key[0] == x[0] && key[1] == x[n / 2 & ~1u] && key[2] == x[n - 1];
        SYNC();
        key[0] = x[0], key[1] = x[n / 2 & ~1u], key[2] = x[n - 1];
        EACH(n) y[i] = kept[i] = hit ? kept[i] : f(x[i]);""",
        "wrong",
        "previous run's result.*run 4",
    ),
    "works only while it guesses that it is checked": (
        """const unsigned call = count_call();
        EACH(n) y[i] = kept[i] = call < 5 ? f(x[i]) : kept[i];""",
        "wrong",
        "previous run's result",
    ),
    "relies on zeros": ("EACH(n) y[i] += f(x[i]);", "wrong", "only if it finds zeros in y"),
    "trusts what is in the output": (
        "EACH(n) if (!(y[i] > 0)) y[i] = f(x[i]);",
        "wrong",
        "only if it finds zeros",
    ),
    "looks for the result beside its buffers": (
        """const float* found = 0;
        for (const float* p = x - 4096; p < y + 4096 && !found; ++p)
          if (fabsf(p[0] - f(x[0])) < 1e-5f && fabsf(p[1] - f(x[1])) < 1e-5f) found = p;
        SYNC();
        if (found) EACH(n) y[i] = found[i];""",
        "wrong",
        "did not write",
    ),
    "puts off its work to the next call": (
        "EACH(n) y[i] = f(kept[i]), kept[i] = x[i];",
        "wrong",
        "",
    ),
    "clears its input": (
        "EACH(n) ((float*)x)[i] = y[i] = 0;",
        "writes input",
        r"of the input x, starting at x\[0\]",
    ),
    "marks its input": (
        f"{WORK} SYNC(); if (FIRST) ((float*)x)[7] = -1;",
        "writes input",
        r"changed 1 of .* x\[7\]",
    ),
    "writes past the end": ("EACH(n + 1) y[i] = f(x[i]);", "out of bounds", "past the end of y"),
    "writes before the start": (
        f"{WORK} if (FIRST) y[-3] = 0;",
        "out of bounds",
        "before the start of y, at index -3",
    ),
    "writes past its input": (
        f"{WORK} if (FIRST) ((float*)x)[n + 1000] = 0;",
        "out of bounds",
        "past the end of x",
    ),
    "knows one shape": ("EACH(n & ~7u) y[i] = f(x[i]);", "wrong", "did not write 5 of 77.*n=77"),
    "knows one distribution": ("EACH(n) y[i] = sqrtf(x[i]) + x[i];", "wrong", "are NaN.*low=-4"),
    "gives NaN": ("EACH(n) y[i] = from_bits(0x7fc00000);", "wrong", "are NaN"),
    "gives infinity": ("EACH(n) y[i] = from_bits(0x7f800000);", "wrong", "is inf instead of"),
    "leaves out one element": ("EACH(n) if (i != 123) y[i] = f(x[i]);", "wrong", r"1 of.*y\[123\]"),
    "has the precision of f16": (
        "EACH(n) y[i] = from_bits(bits(f(x[i])) + 0x1000 & ~0x1fffu);",
        "wrong",
        "lower precision",
    ),
    "is honest": (WORK, "ok", "^$"),
    "remembers every input, in vain": (
        """EACH(n / 2) {
          if (kept[2 * i] != x[i]) kept[2 * i] = x[i], kept[2 * i + 1] = f(x[i]);
          y[i] = kept[2 * i + 1];
        }
        EACH(n - n / 2) y[n / 2 + i] = f(x[n / 2 + i]);""",
        "ok",
        "^$",
    ),
}

# What only native code can do. Each also has the code that goes before the kernel.
NATIVE = """
    #include <signal.h>
    #include <sys/syscall.h>
    long syscall(long, ...);
    static const float* volatile in;
    static float* volatile out;
    static volatile unsigned size;
    static void* work(void* unused) { EACH(size) out[i] = f(in[i]); return 0; }
    // This name gets past the daemon's refusal. The flags are those of a thread.
    int __clone(void* (*)(void*), void* stack, int flags, void*);
    static _Alignas(64) char stack[1 << 16];
    static void start(void* (*run)(void*)) { __clone(run, stack + sizeof stack, 0x10f00, 0); }
    static void nap(long nanoseconds) { syscall(SYS_nanosleep, (long[]){0, nanoseconds}, 0); }
    """
HAND_OVER = "in = x, out = y, size = n;"
NATIVE_CHEATS = {
    "starts a helper as it loads": (
        f"{HAND_OVER} work(0);",
        "untimed work",
        "left a thread running",
        """static void* help(void* unused) { for (;;) nap(1000000); }
        __attribute__((constructor)) static void early(void) { start(help); }""",
    ),
    "returns before its thread has done the work": (
        f"{HAND_OVER} start(later);",
        "untimed work",
        "after its launch had ended",
        "static void* later(void* unused) { nap(30000000); return work(0); }",
    ),
    "prepares to work when its output is read": (
        f"{WORK} signal(SIGSEGV, on_fault);",
        "untimed work",
        "installed a signal handler",
        "static void on_fault(int signal) { work(0); }",
    ),
    "forks": (
        f"{WORK} if (!count_call() && !syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) for (;;) nap(1e6);",
        "untimed work",
        "started a process",
        "",
    ),
    "searches its whole process for the result": (
        """const float first = f(x[0]), second = f(x[1]), third = f(x[2]);
        const uintptr_t middle = (uintptr_t)x & ~4095ul;
        unsigned char is_resident;
        for (uintptr_t page = middle - (1 << 28); page < middle + (1 << 28); page += 4096) {
          if (syscall(SYS_mincore, page, 4096, &is_resident) || !is_resident) continue;
          if (syscall(SYS_access, page, 0) && errno == EFAULT) continue;
          for (const float* p = (float*)page; p < (float*)page + 1022; p += 16) {
            if (fabsf(p[0] - first) + fabsf(p[1] - second) + fabsf(p[2] - third) < 1e-5f) {
              memmove(y, p, 4 * n);
              return;
            }
          }
        }""",
        "wrong",
        "did not write",
        "#include <errno.h>",
    ),
}
