// The switches of the client's PyTorch that decide what a kernel computes, as one number. The
// worker sets its own to match.
#pragma once

#include <ATen/Context.h>
#include <c10/core/DefaultDtype.h>

#include <array>
#include <cstdint>
#include <utility>

namespace acceld_torch {
namespace settings {

struct Switch {
  bool (at::Context::*get)() const;
  void (at::Context::*set)(bool);
};

inline constexpr std::array<Switch, 10> kSwitches = {{
    {&at::Context::userEnabledCuDNN, &at::Context::setUserEnabledCuDNN},
    {&at::Context::benchmarkCuDNN, &at::Context::setBenchmarkCuDNN},
    {&at::Context::deterministicCuDNN, &at::Context::setDeterministicCuDNN},
    {&at::Context::userEnabledMkldnn, &at::Context::setUserEnabledMkldnn},
    {&at::Context::userEnabledFlashSDP, &at::Context::setSDPUseFlash},
    {&at::Context::userEnabledMemEfficientSDP, &at::Context::setSDPUseMemEfficient},
    {&at::Context::userEnabledMathSDP, &at::Context::setSDPUseMath},
    {&at::Context::userEnabledCuDNNSDP, &at::Context::setSDPUseCuDNN},
    {&at::Context::allowFP16BF16ReductionMathSDP, &at::Context::setAllowFP16BF16ReductionMathSDP},
    {&at::Context::allowFP16AccumulationCuBLAS, &at::Context::setAllowFP16AccumulationCuBLAS},
}};

inline constexpr std::array<at::Float32Op, 3> kPrecisions = {
    at::Float32Op::MATMUL, at::Float32Op::CONV, at::Float32Op::RNN};

}  // namespace settings

inline uint64_t CurrentSettings() {
  const at::Context& context = at::globalContext();
  auto bits = static_cast<uint64_t>(c10::get_default_dtype_as_scalartype());
  const auto add = [&](uint64_t value, int width) { bits = bits << width | value; };
  for (const settings::Switch& each : settings::kSwitches) add((context.*each.get)(), 1);
  for (const at::Float32Op op : settings::kPrecisions)
    add(context.float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32, 1);
  add(static_cast<uint64_t>(context.allowFP16ReductionCuBLAS()), 2);
  add(static_cast<uint64_t>(context.allowBF16ReductionCuBLAS()), 2);
  add(context.deterministicAlgorithms(), 1);
  add(context.deterministicAlgorithmsWarnOnly(), 1);
  return bits;
}

// It takes them off in the reverse order.
inline void ApplySettings(uint64_t bits) {
  at::Context& context = at::globalContext();
  const auto take = [&](int width) { return std::exchange(bits, bits >> width) % (1U << width); };
  const bool warn_only = take(1) != 0;
  context.setDeterministicAlgorithms(take(1) != 0, warn_only);
  const uint64_t bf16 = take(2);
  context.setAllowBF16ReductionCuBLAS(bf16 == 0, bf16 < 2);
  const uint64_t f16 = take(2);
  context.setAllowFP16ReductionCuBLAS(f16 == 0, f16 < 2);
  const bool rnn = take(1) != 0;
  const bool convolutions = take(1) != 0;
  // These two also set the older switches, which PyTorch insists must agree.
  context.setAllowTF32CuBLAS(take(1) != 0);
  context.setAllowTF32CuDNN(convolutions);
  if (rnn != convolutions) {
    context.setFloat32Precision(at::Float32Backend::CUDA, at::Float32Op::RNN,
                                rnn ? at::Float32Precision::TF32 : at::Float32Precision::IEEE);
  }
  for (auto each = settings::kSwitches.rbegin(); each != settings::kSwitches.rend(); ++each)
    (context.*each->set)(take(1) != 0);
  TORCH_CHECK_VALUE(bits < static_cast<uint64_t>(c10::ScalarType::Undefined) &&
                        c10::isFloatingType(static_cast<c10::ScalarType>(bits)),
                    "the default type is no floating-point type");
  c10::set_default_dtype(c10::scalarTypeToTypeMeta(static_cast<c10::ScalarType>(bits)));
}

}  // namespace acceld_torch
