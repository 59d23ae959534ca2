// usage: evaluator_native MODULE ELEMENTS RUNS CHECKED_RUNS LOCK_FILE
//
// What evaluator.py compares the evaluator with. It loads the kernel `square` from a cubin, or
// without WITH_CUDA from a shared library. It checks CHECKED_RUNS on new inputs, times RUNS that
// are queued together, and prints their median in seconds. It has the device to itself while it
// holds the lock. The exit status is 2 for a wrong result.
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { kBlock = 256, kMaxRuns = 64, kTimeLimitSeconds = 2 };

static unsigned n;
static float *x, *y;

#ifdef WITH_CUDA
#include <cuda.h>

static CUfunction kernel;
static CUstream stream;
static CUdeviceptr device_x, device_y, flush;
static size_t flush_bytes;

static void check(CUresult result) {
  if (result != CUDA_SUCCESS) exit(1);
}

static void load(const char* path) {
  CUdevice device;
  CUcontext context;
  CUmodule module;
  int cache_bytes;
  check(cuInit(0));
  check(cuDeviceGet(&device, 0));
  check(cuDevicePrimaryCtxRetain(&context, device));
  check(cuCtxSetCurrent(context));
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  check(cuModuleLoad(&module, path));
  check(cuModuleGetFunction(&kernel, module, "_Z6squarePKfPfj"));
  check(cuDeviceGetAttribute(&cache_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device));
  flush_bytes = 2 * (size_t)cache_bytes;
  check(cuMemAlloc(&flush, flush_bytes));
  check(cuMemAlloc(&device_x, n * sizeof(float)));
  check(cuMemAlloc(&device_y, n * sizeof(float)));
}

static void run(int runs, double* seconds) {
  CUevent events[2 * kMaxRuns];
  void* arguments[] = {&device_x, &device_y, &n};
  for (int i = 0; i < 2 * runs; ++i) check(cuEventCreate(&events[i], CU_EVENT_DEFAULT));
  check(cuMemcpyHtoD(device_x, x, n * sizeof(float)));
  check(cuMemcpyHtoD(device_y, y, n * sizeof(float)));
  check(cuCtxSynchronize());
  for (int i = 0; i < runs; ++i) {
    check(cuMemsetD32Async(flush, 1, flush_bytes / 4, stream));
    check(cuEventRecord(events[2 * i], stream));
    check(cuLaunchKernel(kernel, (n + kBlock - 1) / kBlock, 1, 1, kBlock, 1, 1, 0, stream,
                         arguments, 0));
    check(cuEventRecord(events[2 * i + 1], stream));
  }
  check(cuStreamSynchronize(stream));
  check(cuMemcpyDtoH(y, device_y, n * sizeof(float)));
  for (int i = 0; i < runs; ++i) {
    float milliseconds;
    check(cuEventElapsedTime(&milliseconds, events[2 * i], events[2 * i + 1]));
    seconds[i] = milliseconds / 1e3;
  }
}

#else
#include <dlfcn.h>
#include <time.h>

#include "backends/cpu/abi.h"

static void (*kernel)(const acceld_group*, const float*, float*, unsigned);

static void load(const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  if (library == NULL || (kernel = dlsym(library, "square")) == NULL) exit(1);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

// Like the evaluator, it copies new arrays in before each run, which decides what is in the cache.
static void run(int runs, double* seconds) {
  const size_t bytes = n * sizeof(float);
  for (int i = 0; i < runs; ++i) {
    char* volatile image = malloc(2 * bytes);
    memcpy(image, x, bytes);
    memset(image + bytes, 0x7f, bytes);
    memcpy(x, image, bytes);
    memcpy(y, image + bytes, bytes);
    acceld_group group = {.count = {(n + kBlock - 1) / kBlock, 1, 1}, .size = {kBlock, 1, 1}};
    const double start = now();
    for (; group.id[0] < group.count[0]; ++group.id[0]) kernel(&group, x, y, n);
    seconds[i] = now() - start;
    free(image);
  }
}
#endif

static void run_and_check(int runs, double* seconds) {
  static unsigned state = 1;
  for (unsigned i = 0; i < n; ++i) x[i] = (state = state * 1664525 + 1013904223) / 1e9f;
  memset(y, 0x7f, n * sizeof(float));
  alarm(kTimeLimitSeconds * runs);
  run(runs, seconds);
  alarm(0);
  for (unsigned i = 0; i < n; ++i) {
    const float expected = x[i] * x[i] + 1;
    if (!(fabsf(y[i] - expected) <= 1e-4f * expected)) exit(2);
  }
}

static int compare(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

int main(int count, char** arguments) {
  const int runs = count == 6 ? atoi(arguments[3]) : 0;
  if (runs < 1 || runs > kMaxRuns) return 1;
  n = atoi(arguments[2]);
  x = malloc(n * sizeof(float));
  y = malloc(n * sizeof(float));
  load(arguments[1]);
  flock(open(arguments[5], O_RDONLY), LOCK_EX);
  double seconds[kMaxRuns];
  for (int i = 0; i < atoi(arguments[4]); ++i) run_and_check(1, seconds);
  run_and_check(runs, seconds);
  qsort(seconds, runs, sizeof(double), compare);
  printf("%.9f\n", seconds[runs / 2]);
  return 0;
}
