#include "tests/drivers/cuda/host.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "tests/drivers/parts.h"

namespace acceld::test::cuda {
namespace {

using Setting = std::pair<std::string, std::string>;

Gpu ModelNamed(const std::string& name) {
  const std::map<std::string, Gpu> models = {
      {"P100", {"Tesla P100-PCIE-16GB", 60, 56, 48, uint64_t{16} << 30}},
      {"V100", {"Tesla V100-SXM2-16GB", 70, 80, 96, uint64_t{16} << 30}},
      {"T4", {"Tesla T4", 75, 40, 64, uint64_t{15} << 30}},
      {"A100", {"NVIDIA A100-SXM4-40GB", 80, 108, 163, uint64_t{40} << 30}},
      {"H100", {"NVIDIA H100 80GB HBM3", 90, 132, 227, uint64_t{80} << 30}}};
  Require(models.contains(name), "the host's file names a known GPU");
  return models.at(name);
}

void Partition(Gpu& gpu, std::string_view counts) {
  Gpu instance = gpu;
  instance.name += " MIG";
  instance.multiprocessors /= 7;
  instance.memory /= 8;
  gpu.mig = true;
  for (const auto count : absl::StrSplit(counts, '+', absl::SkipEmpty())) {
    ++instance.gpu_instance;
    for (int i = 0; i < std::stoi(std::string(count)); ++i) {
      instance.compute_instance = i;
      gpu.instances.push_back(instance);
    }
  }
}

Gpu ParseGpu(std::string_view text, int position) {
  const std::vector<std::string> words = absl::StrSplit(text, ',');
  Gpu gpu = ModelNamed(words[0]);
  std::map<std::string, std::string> settings;
  for (size_t i = 1; i < words.size(); ++i) settings.insert(Setting(absl::StrSplit(words[i], '=')));
  const auto id = settings.extract("id");
  gpu.id = id ? std::stoi(id.mapped()) : position;
  if (const auto mib = settings.extract("mib")) gpu.memory = std::stoull(mib.mapped()) << 20;
  gpu.exclusive = settings.erase("exclusive") > 0;
  gpu.prohibited = settings.erase("prohibited") > 0;
  gpu.vgpu = settings.erase("vgpu") > 0;
  if (const auto mig = settings.extract("mig")) Partition(gpu, mig.mapped());
  Require(settings.empty(), "the host's file gives a GPU only known settings");
  return gpu;
}

Host ReadHost() {
  Host host;
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&ReadHost), &library);
  host.folder = std::filesystem::path(library.dli_fname).parent_path();
  std::ifstream file(host.folder + "/host");
  Require(file.is_open(), "a file named host is beside the library");
  const std::map<std::string, int*> numbers = {{"driver", &host.driver},
                                               {"cublas", &host.cublas},
                                               {"init", &host.init_error},
                                               {"fault", &host.fault}};
  for (std::string word; file >> word;) {
    const Setting setting = absl::StrSplit(word, absl::MaxSplits('=', 1));
    if (setting.first == "gpu") {
      host.gpus.push_back(ParseGpu(setting.second, static_cast<int>(host.gpus.size())));
    } else if (word == "mps") {
      host.mps = true;
    } else {
      Require(numbers.contains(setting.first), "the host's file has only known words");
      *numbers.at(setting.first) = std::stoi(setting.second);
    }
  }
  const std::map<int, std::array<int, 2>> versions = {
      {535, {12020, 82}}, {550, {12040, 84}}, {575, {12090, 88}}, {580, {13000, 90}}};
  Require(versions.contains(host.driver), "the host's file names a known driver");
  host.version = versions.at(host.driver)[0];
  host.newest_ptx = versions.at(host.driver)[1];
  return host;
}

// The GPUs and instances that one item of $CUDA_VISIBLE_DEVICES stands for.
std::vector<const Gpu*> Matches(const Host& host, std::string_view item) {
  std::vector<const Gpu*> matches;
  int index = -1;
  if (!absl::SimpleAtoi(item, &index)) index = -1;
  for (int position = 0; const Gpu& gpu : host.gpus) {
    const auto is_named = [&](const Gpu& each) {
      return item.size() > 4 && each.Label().starts_with(item);
    };
    const bool whole = index == position++ || is_named(gpu);
    if (whole && !gpu.mig) matches.push_back(&gpu);
    for (const Gpu& instance : gpu.instances) {
      if (whole || is_named(instance)) matches.push_back(&instance);
    }
  }
  return matches;
}

}  // namespace

std::string Gpu::Label() const {
  return absl::StrFormat("%s-c0da%04x-%04x-%04x-0000-000000000000", is_instance() ? "MIG" : "GPU",
                         id, gpu_instance + 1, compute_instance);
}

const Host& Host::Get() {
  static const Host* const host = new Host(ReadHost());
  return *host;
}

std::vector<const Gpu*> Host::VisibleGpus() const {
  std::vector<std::string> items;
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe)
  if (chosen != nullptr) items = absl::StrSplit(chosen, ',');
  for (size_t i = 0; chosen == nullptr && i < gpus.size(); ++i) items.push_back(std::to_string(i));
  std::vector<const Gpu*> visible;
  for (const std::string& item : items) {
    const std::vector<const Gpu*> matches = Matches(*this, item);
    // The list ends at its first invalid item.
    if (matches.empty() && chosen != nullptr) break;
    for (const Gpu* gpu : matches) {
      // Before 570, a process that sees a MIG instance sees nothing else.
      if (gpu->is_instance() && driver < 570) return {gpu};
      const auto is_sibling = [&](const Gpu* other) {
        return other->id == gpu->id && other->gpu_instance == gpu->gpu_instance;
      };
      if (std::ranges::none_of(visible, is_sibling)) visible.push_back(gpu);
    }
  }
  return visible;
}

}  // namespace acceld::test::cuda
