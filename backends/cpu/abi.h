/* The interface between the CPU backend and a C kernel. The backend puts this text before every
   source, so kernels include nothing to use it. It is both C and C++. */
#ifndef ACCELD_CPU_ABI_H
#define ACCELD_CPU_ABI_H
/* NOLINTBEGIN: this is C. */
#include <stddef.h>
#include <stdint.h>

/* A kernel is called once for each workgroup, and loops over the group's items itself:

     ACCELD_KERNEL void scale(const acceld_group* group, float* x, uint32_t n) {
       for (size_t i = acceld_begin(group, 0); i < acceld_end(group, 0, n); ++i) x[i] *= 2;
     }
*/
typedef struct acceld_group {
  uint32_t id[3];    /* This workgroup's place in the grid. */
  uint32_t count[3]; /* The launch's grid. */
  uint32_t size[3];  /* The launch's block. */
  uint32_t shared_bytes;
  void* shared; /* Scratch for this call: uninitialised, aligned to 64 bytes. */
} acceld_group;

/* The global index of the group's first item along `axis`. */
static inline size_t acceld_begin(const acceld_group* group, int axis) {
  return (size_t)group->id[axis] * group->size[axis];
}

/* One past its last item, or `limit` if that is less. */
static inline size_t acceld_end(const acceld_group* group, int axis, size_t limit) {
  const size_t end = acceld_begin(group, axis) + group->size[axis];
  return end < limit ? end : limit;
}

/* The backend generates a table of these, `acceld_kernels`, that ends with a null name. */
typedef struct acceld_parameter {
  const char* name; /* Null ends the list. */
  uint32_t offset;
  uint32_t size;
  uint32_t number_format; /* An acceld.v1.NumberFormat: of the value, or of what it points to. */
  uint32_t is_pointer;
  uint32_t is_const; /* Whether that is const. */
} acceld_parameter;

typedef struct acceld_kernel {
  const char* name;
  void (*run)(const acceld_group* group, const void* parameters);
  const acceld_parameter* parameters;
  uint32_t parameter_bytes;
} acceld_kernel;

/* NOLINTEND */
#endif
