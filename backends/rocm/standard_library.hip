// The parts of <type_traits>, <utility>, <limits> and <algorithm> that kernels use, for hiprtc. The
// host's own library would clash with what hiprtc has built in.
#pragma once
#include <cfloat>
#include <climits>
#include <cstddef>

// hiprtc 6 has incomplete traits with these names, so ours take others.
#define bool_constant __standard_bool_constant
#define conditional __standard_conditional
#define enable_if __standard_enable_if
#define false_type __standard_false_type
#define integral_constant __standard_integral_constant
#define is_arithmetic __standard_is_arithmetic
#define is_convertible __standard_is_convertible
#define is_floating_point __standard_is_floating_point
#define is_integral __standard_is_integral
#define is_same __standard_is_same
#define is_scalar __standard_is_scalar
#define is_signed __standard_is_signed
#define is_standard_layout __standard_is_standard_layout
#define is_trivial __standard_is_trivial
#define true_type __standard_true_type

namespace std {

typedef decltype(nullptr) nullptr_t;
template <class...> using void_t = void;

template <class _T, _T _V> struct integral_constant {
  static constexpr _T value = _V;
  typedef _T value_type;
  typedef integral_constant type;
  constexpr operator _T() const { return _V; }
  constexpr _T operator()() const { return _V; }
};
template <bool _B> using bool_constant = integral_constant<bool, _B>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;

template <bool, class _T = void> struct enable_if {};
template <class _T> struct enable_if<true, _T> { typedef _T type; };
template <bool _B, class _T = void> using enable_if_t = typename enable_if<_B, _T>::type;
template <bool, class _T, class> struct conditional { typedef _T type; };
template <class _T, class _F> struct conditional<false, _T, _F> { typedef _F type; };
template <bool _B, class _T, class _F> using conditional_t = typename conditional<_B, _T, _F>::type;

#define __TRANSFORM(name) \
  template <class _T> struct name { typedef _T type; }; \
  template <class _T> using name##_t = typename name<_T>::type;
#define __STRIP(name, pattern) template <class _T> struct name<pattern> { typedef _T type; };
__TRANSFORM(type_identity)
__TRANSFORM(remove_const) __STRIP(remove_const, const _T)
__TRANSFORM(remove_volatile) __STRIP(remove_volatile, volatile _T)
__TRANSFORM(remove_cv) __STRIP(remove_cv, const _T) __STRIP(remove_cv, volatile _T)
__STRIP(remove_cv, const volatile _T)
__TRANSFORM(remove_reference) __STRIP(remove_reference, _T&) __STRIP(remove_reference, _T&&)
__TRANSFORM(remove_pointer) __STRIP(remove_pointer, _T*) __STRIP(remove_pointer, _T* const)
__STRIP(remove_pointer, _T* volatile) __STRIP(remove_pointer, _T* const volatile)
__TRANSFORM(remove_extent) __STRIP(remove_extent, _T[])
template <class _T, size_t _N> struct remove_extent<_T[_N]> { typedef _T type; };
#undef __STRIP
#undef __TRANSFORM

#define __COMPUTE(name, ...) \
  template <class _T> struct name { typedef __VA_ARGS__ type; }; \
  template <class _T> using name##_t = typename name<_T>::type;
__COMPUTE(add_const, const _T)
__COMPUTE(add_pointer, remove_reference_t<_T>*)
__COMPUTE(remove_cvref, remove_cv_t<remove_reference_t<_T>>)
__COMPUTE(underlying_type, __underlying_type(_T))
__COMPUTE(decay, conditional_t<__is_array(remove_reference_t<_T>) || __is_function(remove_reference_t<_T>),
                               remove_extent_t<remove_reference_t<_T>>*, remove_cvref_t<_T>>)
#undef __COMPUTE

template <class _T> struct make_signed;
template <class _T> struct make_unsigned;
template <class _T> using make_signed_t = typename make_signed<_T>::type;
template <class _T> using make_unsigned_t = typename make_unsigned<_T>::type;
template <class _T> struct make_signed<const _T> { typedef const make_signed_t<_T> type; };
template <class _T> struct make_unsigned<const _T> { typedef const make_unsigned_t<_T> type; };
#define __SIGNS(from, to) \
  template <> struct make_signed<from> { typedef signed to type; }; \
  template <> struct make_unsigned<from> { typedef unsigned to type; };
#define __BOTH_SIGNS(name) __SIGNS(signed name, name) __SIGNS(unsigned name, name)
__SIGNS(char, char) __BOTH_SIGNS(char) __BOTH_SIGNS(short) __BOTH_SIGNS(int) __BOTH_SIGNS(long)
__BOTH_SIGNS(long long)
#undef __BOTH_SIGNS
#undef __SIGNS

#define __TRAIT(name, ...) \
  template <class _T> struct name : bool_constant<(__VA_ARGS__)> {}; \
  template <class _T> constexpr bool name##_v = (__VA_ARGS__);
#define __BUILT_IN(name) \
  template <class _T> struct name : bool_constant<__##name(_T)> {}; \
  template <class _T> constexpr bool name##_v = __##name(_T);
__BUILT_IN(is_arithmetic) __BUILT_IN(is_array) __BUILT_IN(is_class) __BUILT_IN(is_const)
__BUILT_IN(is_empty) __BUILT_IN(is_enum) __BUILT_IN(is_floating_point) __BUILT_IN(is_function)
__BUILT_IN(is_fundamental) __BUILT_IN(is_integral) __BUILT_IN(is_lvalue_reference)
__BUILT_IN(is_pointer) __BUILT_IN(is_reference) __BUILT_IN(is_rvalue_reference)
__BUILT_IN(is_scalar) __BUILT_IN(is_standard_layout) __BUILT_IN(is_trivial)
__BUILT_IN(is_trivially_copyable) __BUILT_IN(is_union) __BUILT_IN(is_void) __BUILT_IN(is_volatile)
__TRAIT(is_signed, __is_arithmetic(_T) && __is_signed(_T))
__TRAIT(is_unsigned, __is_arithmetic(_T) && __is_unsigned(_T))
#undef __BUILT_IN
#undef __TRAIT
#define __RELATION(name) \
  template <class _T, class _U> struct name : bool_constant<__##name(_T, _U)> {}; \
  template <class _T, class _U> constexpr bool name##_v = __##name(_T, _U);
__RELATION(is_same) __RELATION(is_base_of) __RELATION(is_convertible)
#undef __RELATION

template <class _T> __host__ __device__ _T&& declval();
template <class _T, class... _R> struct common_type { typedef decay_t<_T> type; };
template <class _T, class _U, class... _R> struct common_type<_T, _U, _R...>
    : common_type<decltype(true ? declval<decay_t<_T>>() : declval<decay_t<_U>>()), _R...> {};
template <class... _T> using common_type_t = typename common_type<_T...>::type;

template <class _T> constexpr remove_reference_t<_T>&& move(_T&& __x) {
  return static_cast<remove_reference_t<_T>&&>(__x);
}
template <class _T> constexpr _T&& forward(remove_reference_t<_T>& __x) { return static_cast<_T&&>(__x); }
template <class _T> constexpr void swap(_T& __a, _T& __b) {
  _T __first = std::move(__a);
  __a = std::move(__b);
  __b = std::move(__first);
}
template <class _T, class _U> struct pair { _T first; _U second; };
template <class _T, class _U> constexpr pair<_T, _U> make_pair(_T __a, _U __b) { return {__a, __b}; }
template <class _T, _T... _I> struct integer_sequence {
  static constexpr size_t size() { return sizeof...(_I); }
};
template <size_t... _I> using index_sequence = integer_sequence<size_t, _I...>;
template <class _T, _T _N> using make_integer_sequence = __make_integer_seq<integer_sequence, _T, _N>;
template <size_t _N> using make_index_sequence = make_integer_sequence<size_t, _N>;

template <class _T> constexpr const _T& min(const _T& __a, const _T& __b) { return __b < __a ? __b : __a; }
template <class _T> constexpr const _T& max(const _T& __a, const _T& __b) { return __a < __b ? __b : __a; }
template <class _T> constexpr const _T& clamp(const _T& __x, const _T& __low, const _T& __high) {
  return __x < __low ? __low : __high < __x ? __high : __x;
}

// It is left undefined for other types, so that using it for those is an error and not a zero.
template <class _T> struct numeric_limits;
template <class _T> struct numeric_limits<const _T> : numeric_limits<_T> {};
#define __LIMITS(T, integer, bits, least, most, smallest, step, ...) \
  template <> struct numeric_limits<T> { \
    static constexpr bool is_specialized = true, is_integer = integer, is_signed = (least) < 0; \
    static constexpr bool has_infinity = !integer, has_quiet_NaN = !integer; \
    static constexpr int digits = bits; \
    static constexpr T lowest() { return least; } \
    static constexpr T max() { return most; } \
    static constexpr T min() { return smallest; } \
    static constexpr T epsilon() { return step; } \
    __VA_ARGS__ \
  };
#define __INTEGER(T, least, most) \
  __LIMITS(T, true, 8 * sizeof(T) - ((least) < 0), least, most, least, 0, \
           static constexpr T infinity() { return 0; })
#define __REAL(T, P) \
  __LIMITS(T, false, P##_MANT_DIG, -P##_MAX, P##_MAX, P##_MIN, P##_EPSILON, \
           static constexpr T infinity() { return __builtin_inf(); } \
           static constexpr T quiet_NaN() { return __builtin_nan(""); } \
           static constexpr T denorm_min() { return P##_TRUE_MIN; })
__INTEGER(char, CHAR_MIN, CHAR_MAX) __INTEGER(signed char, SCHAR_MIN, SCHAR_MAX)
__INTEGER(unsigned char, 0, UCHAR_MAX) __INTEGER(short, SHRT_MIN, SHRT_MAX)
__INTEGER(unsigned short, 0, USHRT_MAX) __INTEGER(int, INT_MIN, INT_MAX)
__INTEGER(unsigned, 0, UINT_MAX) __INTEGER(long, LONG_MIN, LONG_MAX)
__INTEGER(unsigned long, 0, ULONG_MAX) __INTEGER(long long, LLONG_MIN, LLONG_MAX)
__INTEGER(unsigned long long, 0, ULLONG_MAX) __REAL(float, FLT) __REAL(double, DBL)
#undef __REAL
#undef __INTEGER
#undef __LIMITS

}  // namespace std

// HIP's own headers use these, under the names that the macros above give them.
namespace __hip_internal {
using std::bool_constant; using std::conditional; using std::enable_if; using std::false_type;
using std::integral_constant; using std::is_arithmetic; using std::is_floating_point;
using std::is_integral; using std::is_same; using std::is_signed; using std::is_standard_layout;
using std::is_trivial; using std::true_type;
}
