// Runs a conformance test on each backend, both directly and through a real daemon.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "backends/registry.h"
#include "base/api/names.h"
#include "tests/conformance/target.h"
#include "tests/support/matchers.h"

namespace acceld::conformance {

inline constexpr auto kLocal = v1::MEMORY_TYPE_DEVICE_LOCAL;

struct Route {
  v1::BackendKind backend;
  bool through_daemon;
};

class Conformance : public ::testing::TestWithParam<Route> {
 protected:
  void SetUp() override {
    const auto [backend, through_daemon] = GetParam();
    auto opened = through_daemon ? OpenThroughDaemon(backend) : OpenDirectly(backend);
    if (absl::IsUnavailable(opened.status())) GTEST_SKIP() << opened.status().message();
    target_ = test::Must(std::move(opened));
  }

  template <typename T>
  Span Put(const std::vector<T>& values, v1::MemoryType type = kLocal) {
    const Span span = target_->Allocate(values.size() * sizeof(T), type);
    target_->Write(span, {reinterpret_cast<const char*>(values.data()), span.size});
    return span;
  }

  template <typename T = uint32_t>
  std::vector<T> Get(const Span& span) {
    std::vector<T> values(span.size / sizeof(T));
    target_->Read(span).copy(reinterpret_cast<char*>(values.data()), span.size);
    return values;
  }

  std::vector<v1::MemoryType> MemoryTypes() const {
    std::vector<v1::MemoryType> types;
    for (const v1::Heap& heap : target_->info().heaps()) {
      for (const int type : heap.memory_types()) types.push_back(static_cast<v1::MemoryType>(type));
    }
    return types;
  }

  std::unique_ptr<Target> target_;
};

inline std::vector<Route> AllRoutes() {
  std::vector<Route> routes;
  for (const backend::Registration& registration : backend::Registrations()) {
    if (!registration.attaches) routes.push_back({registration.kind, false});
    routes.push_back({registration.kind, true});
  }
  return routes;
}

inline std::string RouteName(const ::testing::TestParamInfo<Route>& info) {
  return NameOf(info.param.backend) + (info.param.through_daemon ? "_daemon" : "_direct");
}

}  // namespace acceld::conformance
