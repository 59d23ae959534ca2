#include "backends/cpp_kernels/standard_headers.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <numbers>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace acceld::backend {

constexpr std::string_view kUnaryMathFunctions =
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor lgamma "
    "log log10 log1p log2 logb nearbyint rint round sin sinh sqrt tan tanh tgamma trunc";
constexpr std::string_view kBinaryMathFunctions =
    "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder";

namespace {

constexpr std::string_view kOtherMathFunctions =
    "fma frexp ilogb ldexp llrint llround lrint lround modf nan remquo scalbln scalbn";
constexpr std::string_view kEmptyHeaders =
    "algorithm any array atomic bit bitset cctype cerrno chrono complex concepts "
    "condition_variable csignal cstdarg cstdbool ctime deque exception filesystem fstream "
    "functional future initializer_list iomanip ios iosfwd iostream istream iterator limits list "
    "map memory mutex new numbers numeric optional ostream queue random ratio regex set span "
    "sstream stack stdexcept string string_view thread tuple type_traits typeinfo unordered_map "
    "unordered_set utility variant vector ctype.h errno.h fcntl.h getopt.h malloc.h memory.h "
    "signal.h stdarg.h stdbool.h strings.h sys/stat.h sys/time.h time.h unistd.h";

// One header of C.
class CHeader {
 public:
  explicit CHeader(std::string stem) : stem_(std::move(stem)) {}

  // `head` may have parameters.
  CHeader& Macro(std::string_view head, std::string_view value) {
    const std::string_view name = head.substr(0, head.find('('));
    absl::StrAppend(&text_, "#ifndef ", name, "\n#define ", head, " ", value, "\n#endif\n");
    macros_.emplace_back(name);
    return *this;
  }
  CHeader& Number(std::string_view name, double value, std::string_view suffix = "") {
    return Macro(name, absl::StrFormat("%a%s", value, suffix));
  }
  CHeader& Type(std::string_view name, std::string_view type) {
    absl::StrAppend(&text_, "typedef ", type, " ", name, ";\n");
    names_.emplace_back(name);
    return *this;
  }
  // Puts global names into `std`. They are separated by spaces.
  CHeader& Standard(std::string_view names, std::string_view suffix = "") {
    for (const std::string_view name : absl::StrSplit(names, ' ')) {
      absl::StrAppend(&text_, "namespace std { using ::", name, suffix, "; }\n");
      standard_names_.push_back(absl::StrCat(name, suffix));
    }
    return *this;
  }
  // Global names that need this header for something that it does not list.
  CHeader& Serves(std::string_view names) {
    for (const std::string_view name : absl::StrSplit(names, ' ')) names_.emplace_back(name);
    return *this;
  }

  const std::string& stem() const { return stem_; }
  const std::string& text() const { return text_; }
  const std::vector<std::string>& macros() const { return macros_; }
  const std::vector<std::string>& names() const { return names_; }
  const std::vector<std::string>& standard_names() const { return standard_names_; }

 private:
  std::string stem_;
  std::string text_;
  std::vector<std::string> macros_;
  std::vector<std::string> names_;
  std::vector<std::string> standard_names_;
};

template <typename Float>
void AddFloatLimits(const std::string& prefix, std::string_view suffix, CHeader& header) {
  using Limits = std::numeric_limits<Float>;
  header.Number(prefix + "_MAX", Limits::max(), suffix)
      .Number(prefix + "_MIN", Limits::min(), suffix)
      .Number(prefix + "_TRUE_MIN", Limits::denorm_min(), suffix)
      .Number(prefix + "_EPSILON", Limits::epsilon(), suffix);
  for (const auto& [name, value] : {std::pair("_MANT_DIG", Limits::digits),
                                    {"_DIG", Limits::digits10},
                                    {"_MAX_EXP", Limits::max_exponent},
                                    {"_MIN_EXP", Limits::min_exponent},
                                    {"_MAX_10_EXP", Limits::max_exponent10},
                                    {"_MIN_10_EXP", Limits::min_exponent10}}) {
    header.Macro(prefix + name, absl::StrCat("(", value, ")"));
  }
}

// The types are those that NVIDIA's and AMD's own headers declare for their run-time compilers.
struct Integer {
  std::string_view type;
  int bits;
  std::string_view suffix;
  std::string_view unsigned_suffix;
};
constexpr Integer kChar{"char", 8}, kShort{"short", 16}, kInt{"int", 32, "", "U"},
    kLong{"long", 64, "L", "UL"}, kLongLong{"long long", 64, "LL", "ULL"};

void AddIntegerLimits(std::string_view name, std::string_view unsigned_name, const Integer& integer,
                      CHeader& header) {
  const unsigned long long most = ~0ULL >> (64 - integer.bits);
  header.Macro(absl::StrCat(name, "_MAX"), absl::StrCat(most / 2, integer.suffix))
      .Macro(absl::StrCat(name, "_MIN"), absl::StrCat("(-", name, "_MAX - 1)"))
      .Macro(absl::StrCat(unsigned_name, "_MAX"), absl::StrCat(most, integer.unsigned_suffix));
}

void AddFixedWidth(const std::string& stem, const Integer& integer, CHeader& header) {
  header.Type(stem + "_t", absl::StrCat("signed ", integer.type))
      .Type("u" + stem + "_t", absl::StrCat("unsigned ", integer.type))
      .Standard(absl::StrCat(stem, " u", stem), "_t");
  const std::string macro = absl::AsciiStrToUpper(stem);
  AddIntegerLimits(macro, "U" + macro, integer, header);
  const auto literal = [](std::string_view suffix) {
    return suffix.empty() ? "x" : absl::StrCat("x##", suffix);
  };
  if (absl::StrContains(stem, '_')) return;
  header.Macro(macro + "_C(x)", literal(integer.suffix))
      .Macro("U" + macro + "_C(x)", literal(integer.unsigned_suffix));
}

CHeader Stdint() {
  CHeader header("stdint");
  for (const Integer& integer : {kChar, kShort, kInt, kLongLong}) {
    for (const char* stem : {"int", "int_least", "int_fast"})
      AddFixedWidth(absl::StrCat(stem, integer.bits), integer, header);
  }
  for (const char* stem : {"intptr", "intmax"}) AddFixedWidth(stem, kLongLong, header);
  return header.Macro("SIZE_MAX", "18446744073709551615UL")
      .Macro("PTRDIFF_MAX", "9223372036854775807L");
}

CHeader IntegerLimits() {
  CHeader header("limits");
  AddIntegerLimits("SCHAR", "UCHAR", kChar, header);
  AddIntegerLimits("SHRT", "USHRT", kShort, header);
  AddIntegerLimits("INT", "UINT", kInt, header);
  AddIntegerLimits("LONG", "ULONG", kLong, header);
  AddIntegerLimits("LLONG", "ULLONG", kLongLong, header);
  return header.Macro("CHAR_BIT", "8")
      .Macro("CHAR_MAX", absl::StrCat(+std::numeric_limits<char>::max()))
      .Macro("CHAR_MIN", absl::StrCat("(", +std::numeric_limits<char>::min(), ")"));
}

CHeader Math() {
  namespace numbers = std::numbers;
  CHeader header("math");
  for (const auto& [name, value] : {std::pair("M_E", numbers::e),
                                    {"M_LOG2E", numbers::log2e},
                                    {"M_LOG10E", numbers::log10e},
                                    {"M_LN2", numbers::ln2},
                                    {"M_LN10", numbers::ln10},
                                    {"M_PI", numbers::pi},
                                    {"M_PI_2", numbers::pi / 2},
                                    {"M_PI_4", numbers::pi / 4},
                                    {"M_1_PI", numbers::inv_pi},
                                    {"M_2_PI", 2 * numbers::inv_pi},
                                    {"M_2_SQRTPI", 2 * numbers::inv_sqrtpi},
                                    {"M_SQRT2", numbers::sqrt2},
                                    {"M_SQRT1_2", numbers::sqrt2 / 2}}) {
    header.Number(name, value);
  }
  for (const std::string_view functions :
       {kUnaryMathFunctions, kBinaryMathFunctions, kOtherMathFunctions}) {
    header.Standard(functions).Standard(functions, "f");
  }
  return header.Macro("INFINITY", "__builtin_bit_cast(float, 0x7f800000)")
      .Macro("NAN", "__builtin_bit_cast(float, 0x7fc00000)")
      .Macro("HUGE_VALF", "__builtin_bit_cast(float, 0x7f800000)")
      .Macro("HUGE_VAL", "__builtin_bit_cast(double, 0x7ff0000000000000)")
      .Standard("abs isfinite isinf isnan signbit")
      .Serves(kUnaryMathFunctions)
      .Serves(kBinaryMathFunctions);
}

const std::vector<CHeader>& CHeaders() {
  static const absl::NoDestructor<std::vector<CHeader>> headers([] {
    CHeader floats("float");
    AddFloatLimits<float>("FLT", "f", floats);
    AddFloatLimits<double>("DBL", "", floats);
    // The functions are built in.
    return std::vector{
        CHeader("assert").Serves("assert"),
        floats.Macro("FLT_RADIX", "2"),
        IntegerLimits(),
        Math(),
        CHeader("stddef")
            .Macro("NULL", "0")
            .Macro("offsetof(type, member)", "__builtin_offsetof(type, member)")
            .Standard("size_t ptrdiff_t"),
        Stdint(),
        CHeader("stdio").Standard("printf"),
        CHeader("stdlib")
            .Type("ushort", "unsigned short")
            .Type("uint", "unsigned int")
            .Type("ulong", "unsigned long")
            .Type("ssize_t", "long")
            .Macro("RAND_MAX", "2147483647")
            .Macro("EXIT_SUCCESS", "0")
            .Macro("EXIT_FAILURE", "1")
            .Standard("abs labs llabs malloc free"),
        CHeader("string").Standard("memcpy memset"),
    };
  }());
  return *headers;
}

// Adds what the source needs of `header`. Returns whether that is anything.
bool Imply(const CHeader& header, const Survey& survey, ImpliedHeaders& implied,
           std::string& undefined) {
  const size_t before = implied.names.size();
  for (const std::string& name : header.names()) {
    if (survey.words.contains(name)) implied.names.push_back(name);
  }
  for (const std::string& name : header.standard_names()) {
    if (survey.standard_names.contains(name)) implied.names.push_back(name);
  }
  // The toolkits' compilers do not include these two, so a test for their macros must fail.
  const bool is_always_there = header.stem() != "float" && header.stem() != "stdint";
  std::string own;
  for (const std::string& name : header.macros()) {
    const bool is_tested = survey.tested.contains(name);
    if (is_tested ? !is_always_there : survey.defined.contains(name)) {
      absl::StrAppend(&own, "#undef ", name, "\n");
    } else if (survey.words.contains(name)) {
      implied.names.push_back(name);
    }
  }
  if (implied.names.size() == before) return false;
  undefined += own;
  return true;
}

}  // namespace

const Headers& StandardHeaders() {
  static const absl::NoDestructor<Headers> headers([] {
    Headers all;
    for (const std::string_view name : absl::StrSplit(kEmptyHeaders, ' ')) all[std::string(name)];
    for (const CHeader& header : CHeaders())
      all[header.stem() + ".h"] = all["c" + header.stem()] = header.text();
    all["inttypes.h"] = all["cinttypes"] = "#include <cstdint>\n";
    all["sys/types.h"] = "#include <cstdint>\n#include <cstdlib>\n";
    return all;
  }());
  return *headers;
}

ImpliedHeaders ImpliedHeaders::Of(const Survey& survey) {
  ImpliedHeaders implied;
  if (survey.calls_pow) implied.text = "#define __STANDARD_POW\n";
  std::string undefined;
  Survey::Names others = survey.standard_names;
  for (const CHeader& header : CHeaders()) {
    for (const std::string& name : header.standard_names()) others.erase(name);
    if (Imply(header, survey, implied, undefined))
      absl::StrAppend(&implied.text, "#include <c", header.stem(), ">\n");
  }
  const bool uses_namespace = others.erase("*") > 0;
  if (uses_namespace) implied.text += "namespace std {}\n";
  if (!others.empty()) {
    for (const char* name : {"algorithm", "limits", "type_traits", "utility"})
      absl::StrAppend(&implied.text, "#include <", name, ">\n");
  } else if (survey.has_includes && !uses_namespace) {
    implied.text += "#define __STANDARD_UNUSED\n";
  }
  if (!others.empty() || survey.has_includes) implied.names.emplace_back("std");
  implied.text += undefined;
  return implied;
}

bool ImpliedHeaders::AreMentionedIn(std::string_view log) const {
  // A name that the source does not use may still be one that it declares.
  return !text.empty() &&
         (absl::StrContains(log, "redecl") || absl::StrContains(log, "redefin") ||
          std::ranges::any_of(names, [&](auto name) { return absl::StrContains(log, name); }));
}

}  // namespace acceld::backend
