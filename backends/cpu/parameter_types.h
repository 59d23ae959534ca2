/* Has the compiler describe a kernel's parameter. The backend puts this text after every source,
   where any name without its prefix may be a macro. It is both C and C++. The formats are numbered
   as in acceld.v1.NumberFormat. */
/* NOLINTBEGIN: this is C. */
/* Some sources change their precision by redefining these. */
#undef int
#undef float
#undef double

#ifdef __FLT16_MAX__
#define ACCELD_IF_F16(...) __VA_ARGS__
#else
#define ACCELD_IF_F16(...)
#endif
#ifdef __BFLT16_MAX__
#define ACCELD_IF_BF16(...) __VA_ARGS__
#else
#define ACCELD_IF_BF16(...)
#endif

/* clang-format off */
#define ACCELD_NUMBERS(X, T)                                                       \
  X(T, signed char, 1) X(T, unsigned char, 2) X(T, short, 3) X(T, unsigned short, 4) \
  X(T, int, 5) X(T, unsigned, 6) X(T, long, 7) X(T, unsigned long, 8)              \
  X(T, long long, 7) X(T, unsigned long long, 8) X(T, float, 11) X(T, double, 12)  \
  ACCELD_IF_F16(X(T, _Float16, 9)) ACCELD_IF_BF16(X(T, __bf16, 10))
#define ACCELD_VECTORS(X, T, N, F) \
  X(T, N, F, 8) X(T, N, F, 16) X(T, N, F, 32) X(T, N, F, 64) X(T, N, F, 128) X(T, N, F, 256)
/* clang-format on */

#ifdef __cplusplus
#define ACCELD_EXTERN extern "C"

template <class acceld_T, bool = __is_enum(acceld_T)>
struct acceld_type {
  enum { acceld_format = 0, acceld_const = 0 };
};
template <class acceld_T>
struct acceld_type<acceld_T, true> : acceld_type<__underlying_type(acceld_T)> {};
#define ACCELD_NUMBER(T, N, F)                    \
  template <>                                     \
  struct acceld_type<N> {                         \
    enum { acceld_format = F, acceld_const = 0 }; \
  };
ACCELD_NUMBERS(ACCELD_NUMBER, _)
ACCELD_NUMBER(_, bool, 13)

template <class acceld_T>
struct acceld_subject : acceld_type<acceld_T> {};
template <class acceld_T>
struct acceld_subject<acceld_T*> : acceld_type<acceld_T> {};
template <class acceld_T>
struct acceld_subject<const acceld_T*> : acceld_type<acceld_T> {
  enum { acceld_const = 1 };
};
template <class acceld_T>
acceld_subject<acceld_T> acceld_subject_of(acceld_T);
template <class acceld_T>
acceld_T acceld_passed(acceld_T);

#define ACCELD_PASSED(T) __typeof__(acceld_passed(*(T*)0))
#define ACCELD_SUBJECT(v) __typeof__(acceld_subject_of(v))
#define ACCELD_FORMAT(T) T::acceld_format
#define ACCELD_IS_CONST(T) T::acceld_const

#else
#define ACCELD_EXTERN extern
/* The type of a parameter that is declared as T: for an array, that is a pointer. */
#define ACCELD_PASSED(T) __typeof__((void)0, *(T*)0)

/* These ask only whether types are compatible, which an incomplete type can answer too. */
#define ACCELD_IS(T, U) __builtin_types_compatible_p(const volatile T*, const volatile U*)
#define ACCELD_VECTOR(T, N, F, bytes) \
  || ACCELD_IS(T, __typeof__(N __attribute__((__vector_size__(bytes)))))
#define ACCELD_NUMBER(T, N, F)                                                 \
  ACCELD_IS(T, N) || ACCELD_IS(T, _Atomic N) ||                                \
          ACCELD_IS(T, __typeof__(N[])) ACCELD_VECTORS(ACCELD_VECTOR, T, N, F) \
      ? F                                                                      \
      :
/* To GCC an enum is none of the numbers, as long as it has qualifiers. Its constants are ints. */
#define ACCELD_IS_ENUM(T) \
  (__builtin_types_compatible_p(T, int) || __builtin_types_compatible_p(T, unsigned))
#define ACCELD_FORMAT(T) \
  (ACCELD_NUMBERS(ACCELD_NUMBER, T) ACCELD_IS(T, _Bool) ? 13 : ACCELD_IS_ENUM(T) ? 5 : 0)
#define ACCELD_SUBJECT(v) __typeof__(*__builtin_choose_expr(ACCELD_IS_POINTER(v), v, &v))
#define ACCELD_IS_CONST(T) __builtin_types_compatible_p(T*, const T*)
#endif

#define ACCELD_IS_POINTER(v) (__builtin_classify_type(v) == 5)
#define ACCELD_MEMBER(s, m) (((struct s*)0)->m)
/* An acceld_parameter. T is its ACCELD_SUBJECT: what it points to, or else its own type. */
#define ACCELD_PARAMETER(s, m, T)          \
  {#m,                                     \
   offsetof(struct s, m),                  \
   sizeof(ACCELD_MEMBER(s, m)),            \
   ACCELD_FORMAT(T),                       \
   ACCELD_IS_POINTER(ACCELD_MEMBER(s, m)), \
   ACCELD_IS_CONST(T)},

ACCELD_EXTERN __attribute__((__visibility__("default"))) const acceld_kernel acceld_kernels[];
/* NOLINTEND */
