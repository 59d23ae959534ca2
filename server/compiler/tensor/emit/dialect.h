// What differs between the languages that kernels are generated in. Thread-safe.
//
// The emitter and the library write the part of C that they all share, with the types f32, f64,
// i32, u32, w64, bool and idx, and WGSL's `select` and casts. Only declarations, which begin a line
// with `let`, `array` or `fn`, have to be rewritten.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "acceld/v1/device.pb.h"
#include "server/compiler/tensor/emit/library.h"

namespace acceld::compile::tensor {

struct Dialect {
  v1::KernelFormat format{};
  std::string prelude;
  // Its own functions and macros, one to a line. They take the place of the library's.
  std::string functions;
  std::string option;
  std::string_view function_prefix;
  std::string_view float_qualifier;
  // A local array of u32, with $0 its name, $1 its length and $2 its elements.
  std::string_view table = "const u32 $0[$1] = {$2};";
  // A buffer's declaration, with $0 its number, $1 its element and $2 its binding.
  std::string_view input;
  std::string_view output;
  // With $0 the buffers, $1 the parameters, $2 the threads, $3 the length of scratch, $4 the body,
  // $5 the type of scratch, $6 further definitions, $7 the workgroups of a compute unit and $8 the
  // layout of a shader's parameters. It sets `tid` and `wg`.
  std::string_view kernel;
  // Before a short loop that should become straight or vector code.
  std::string_view unroll_pragma;
  // How many elements a thread works on at once.
  int unroll = 1;
  // The most in a kernel that reduces. It loads nothing while its lanes meet, so needs more at
  // once.
  int row_unroll = 1;
  // Whether the prelude has `exchange(bits, gap)`, between the 32 threads of a warp.
  bool has_warps = false;
  // Whether buffers are arrays of 32-bit words, and parameters a uniform block.
  bool is_shader = false;
  // Whether a shader's buffers of smaller numbers are arrays of those all the same.
  bool has_narrow_storage = false;
  // A shader with no more parameters has them as push constants.
  size_t pushed_words = 0;
  bool has_workgroups = true;
  // Whether a launch can choose its threads without another compile.
  bool any_block = false;
  Library library;
};

bool HasDialect(const v1::Device& device);
// Null for a device that takes none of them.
std::unique_ptr<Dialect> DialectOf(const v1::Device& device);

// Rewrites the declarations in `text`.
std::string Translate(const Dialect& dialect, std::string_view text);

// The prelude, what it needs of the library, and `kernel`, in the dialect's own syntax.
std::string Render(const Dialect& dialect, std::string_view kernel);

}  // namespace acceld::compile::tensor
