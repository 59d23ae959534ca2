#include "client/plans.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/stack.h>
#include <c10/util/flat_hash_map.h>
#include <c10/util/hash.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <mutex>
#include <numeric>
#include <string>
#include <unordered_map>
#include <utility>

#include "client/batch.h"
#include "common/encoding.h"
#include "common/schemas.h"
#include "common/settings.h"

namespace acceld_torch {
namespace {

// Of the keys of plans, beyond which they are all forgotten.
constexpr size_t kMaxSignatureBytes = size_t{32} << 20;

using Sizes = std::vector<std::optional<c10::DimVector>>;

struct Family {
  enum class Meta : uint8_t { kUntried, kAgrees, kDiffers };

  std::shared_ptr<const Plan> model;
  Meta meta = Meta::kUntried;
};

struct Cache {
  static Cache& Get() {
    static auto& cache = *new Cache;
    return cache;
  }

  std::mutex mutex;
  std::unordered_map<std::string, std::shared_ptr<const Plan>> plans;
  size_t signature_bytes = 0;
  std::unordered_map<std::string, Family> families;
  ska::flat_hash_set<size_t> tried;
};

// Outermost first. Of two axes with one stride, the longer is outside.
c10::DimVector AxisOrder(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  c10::DimVector order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t axis) { return std::pair(strides[axis], sizes[axis] > 1); });
  return order;
}

void AddToSignature(const c10::IValue& value, Writer& key) {
  if (value.isList()) {
    key.Put(Tag::kList);
    key.Number(value.toListRef().size());
    for (const c10::IValue& element : value.toListRef()) AddToSignature(element, key);
  } else if (!value.isTensor()) {
    WriteConstant(value, key);
  } else if (const at::Tensor& tensor = value.toTensor(); !tensor.defined()) {
    key.Put(Tag::kUndefinedTensor);
  } else {
    key.Put(tensor.is_cpu() ? Tag::kHostTensor : Tag::kTensor);
    key.Number(tensor.unsafeGetTensorImpl()->is_wrapped_number());
    Layout::Write(tensor, key);
    if (!tensor.is_cpu() || tensor.dim() == 0) return;
    const at::Tensor dense = tensor.contiguous();
    key.Text({static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
  }
}

// `is_choice` is for an argument whose numbers stand for a type or a format.
void AddToFamily(const c10::IValue& value, bool is_choice, Writer& key) {
  if (value.isList()) {
    key.Number(value.toListRef().size());
    for (const c10::IValue& element : value.toListRef()) AddToFamily(element, false, key);
  } else if (value.isScalar() && !value.isBool() && !is_choice) {
    key.Number(static_cast<uint64_t>(value.toScalar().type()));
  } else if (!value.isTensor()) {
    WriteConstant(value, key);
  } else if (const at::Tensor& tensor = value.toTensor(); tensor.defined()) {
    key.Number(static_cast<uint64_t>(tensor.scalar_type()));
    key.Number(2 * tensor.dim() + tensor.unsafeGetTensorImpl()->is_wrapped_number());
    for (const int64_t axis : AxisOrder(tensor.sizes(), tensor.strides()))
      key.Number(4 * axis + std::min<int64_t>(tensor.size(axis), 2));
  }
}

Writer BeginKey(const Call& call) {
  Writer key;
  key.bytes().reserve(128);
  key.Fixed(std::bit_cast<uint64_t>(&call.op));
  key.Number(2 * CurrentSettings() + call.remote.is_cuda());
  key.Text(call.differentiation != nullptr ? call.differentiation->requires_grad : "");
  return key;
}

std::string SignatureOf(const Call& call) {
  Writer key = BeginKey(call);
  for (const c10::IValue& argument : call.arguments) AddToSignature(argument, key);
  return std::move(key.bytes());
}

std::string FamilyOf(const Call& call) {
  Writer key = BeginKey(call);
  for (size_t index = 0; index < call.arguments.size(); ++index) {
    const c10::Argument& declared = call.op.schema().arguments()[index];
    const bool is_choice = declared.name().ends_with("dtype") || declared.name() == "memory_format";
    AddToFamily(call.arguments[index], is_choice, key);
  }
  return std::move(key.bytes());
}

void ReadTensor(Tag tag, Reader& in, Plan& plan) {
  plan.tensors.push_back(tag == Tag::kLayout ? std::optional(Layout::Read(in)) : std::nullopt);
  ++plan.results.back().count;
}

Plan AskWorker(const Call& call) {
  const std::string reply = call.DryRun();
  Reader in(reply);
  Plan plan;
  for (const size_t index : call.op.mutables) {
    ForEachTensor(call.arguments[index], [&](const at::Tensor& tensor) {
      if (tensor.defined()) plan.mutated.push_back(Layout::Read(in));
    });
  }
  while (!in.rest().empty()) {
    Plan::Result& result = plan.results.emplace_back();
    const auto tag = in.Fixed<Tag>();
    if (tag == Tag::kTrue || tag == Tag::kFalse) {
      result.constant = tag == Tag::kTrue;
    } else if (tag == Tag::kInteger) {
      result.constant = in.Signed();
    } else if (tag == Tag::kReal) {
      result.constant = in.Fixed<double>();
    } else if (tag == Tag::kList) {
      result.is_list = true;
      for (size_t count = in.Count(); count > 0; --count) ReadTensor(in.Fixed<Tag>(), in, plan);
    } else {
      ReadTensor(tag, in, plan);
    }
  }
  return plan;
}

// Decoding has new sizes at every step, and PyTorch would work them out through the unfused form.
std::optional<Sizes> AttentionSizes(const Call& call) {
  if (call.op.name != "aten::scaled_dot_product_attention") return std::nullopt;
  const c10::IntArrayRef query = call.arguments[0].toTensor().sizes();
  const c10::IntArrayRef key = call.arguments[1].toTensor().sizes();
  const c10::IntArrayRef value = call.arguments[2].toTensor().sizes();
  if (query.size() != 4 || key.size() != 4 || value.size() != 4 || query[0] != key[0] ||
      query[1] < key[1] || query[3] != key[3] || key.slice(0, 3) != value.slice(0, 3)) {
    return std::nullopt;
  }
  return Sizes{c10::DimVector{query[0], query[1], query[2], value[3]}};
}

// Those of the mutated tensors, and then those of the results. Nothing after any error.
std::optional<Sizes> MetaSizes(const Call& call) try {
  if (auto sizes = AttentionSizes(call)) return sizes;
  torch::jit::Stack arguments;
  for (const c10::IValue& argument : call.arguments) {
    arguments.push_back(MapTensors(argument, [](const at::Tensor& tensor) -> at::Tensor {
      if (tensor.is_cpu()) return tensor;
      return at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type());
    }));
    if (argument.isGenerator()) arguments.back() = {};
    if (argument.isDevice()) arguments.back() = c10::Device(c10::kMeta);
  }
  torch::jit::Stack results = arguments;
  call.op.handle.callBoxed(results);
  Sizes sizes;
  for (const size_t index : call.op.mutables) {
    ForEachTensor(arguments[index], [&](const at::Tensor& tensor) {
      if (tensor.defined()) sizes.emplace_back(tensor.sizes());
    });
  }
  for (size_t index = 0; index < results.size(); ++index) {
    if (call.op.aliases[index]) continue;
    if (results[index].isNone()) sizes.emplace_back();
    ForEachTensor(results[index], [&](const at::Tensor& tensor) {
      sizes.push_back(tensor.defined() ? std::optional(c10::DimVector(tensor.sizes()))
                                       : std::nullopt);
    });
  }
  return sizes;
} catch (const c10::Error&) {
  return std::nullopt;
} catch (const pybind11::error_already_set& error) {
  const pybind11::gil_scoped_acquire lock;
  if (!error.matches(PyExc_Exception)) throw;
  return std::nullopt;
}

bool Resize(Layout& layout, const std::optional<c10::DimVector>& sizes) {
  if (!sizes || sizes->size() != layout.sizes.size()) return false;
  const c10::DimVector order = AxisOrder(layout.sizes, layout.strides);
  layout.sizes = *sizes;
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    layout.strides[*axis] = stride;
    stride *= std::max<int64_t>(layout.sizes[*axis], 1);
  }
  return true;
}

// A result that the worker leaves undefined stays so, whatever the meta kernel makes of it.
std::optional<Plan> Predict(const Call& call, Plan plan) {
  const std::optional<Sizes> sizes = MetaSizes(call);
  if (!sizes || sizes->size() != plan.mutated.size() + plan.tensors.size()) return std::nullopt;
  auto next = sizes->begin();
  for (Layout& layout : plan.mutated) {
    if (!Resize(layout, *next++)) return std::nullopt;
  }
  for (std::optional<Layout>& layout : plan.tensors) {
    if (const auto& wanted = *next++; layout && !Resize(*layout, wanted)) return std::nullopt;
  }
  return plan;
}

bool HaveSameSizes(const Plan& a, const Plan& b) {
  const auto same = [](const std::optional<Layout>& x, const std::optional<Layout>& y) {
    return x.has_value() == y.has_value() && (!x || (x->dtype == y->dtype && x->sizes == y->sizes));
  };
  return std::ranges::equal(a.mutated, b.mutated, same) &&
         std::ranges::equal(a.tensors, b.tensors, same);
}

std::shared_ptr<const Plan> NewPlan(const Call& call, Family& family) {
  std::optional<Plan> predicted;
  if (family.model != nullptr && family.meta != Family::Meta::kDiffers)
    predicted = Predict(call, *family.model);
  if (predicted && family.meta == Family::Meta::kAgrees)
    return std::make_shared<Plan>(*std::move(predicted));
  auto plan = std::make_shared<const Plan>(AskWorker(call));
  if (family.model == nullptr) {
    family.model = plan;
  } else if (family.meta == Family::Meta::kUntried) {
    const bool agrees = predicted && HaveSameSizes(*predicted, *plan);
    family.meta = agrees ? Family::Meta::kAgrees : Family::Meta::kDiffers;
  }
  return plan;
}

}  // namespace

std::shared_ptr<const Plan> PlanFor(const Call& call) {
  if (call.op.depends_on_values) return std::make_shared<Plan>(AskWorker(call));
  Cache& cache = Cache::Get();
  std::string signature = SignatureOf(call);
  std::unique_lock lock(cache.mutex);
  if (const auto found = cache.plans.find(signature); found != cache.plans.end())
    return found->second;
  lock.unlock();
  const std::string family_key = FamilyOf(call);
  lock.lock();
  Family family = cache.families[family_key];
  lock.unlock();
  auto plan = NewPlan(call, family);
  if (std::ranges::any_of(plan->results,
                          [](const auto& each) { return each.constant.has_value(); }))
    return plan;
  lock.lock();
  cache.signature_bytes += signature.size() + 512;
  if (cache.signature_bytes > kMaxSignatureBytes) {
    cache.plans.clear();
    cache.signature_bytes = 0;
  }
  cache.families[family_key] = std::move(family);
  cache.plans.emplace(std::move(signature), plan);
  return plan;
}

Trial::Trial(const Call& call) : key_(c10::get_hash(&call.op, call.remote.is_cuda())) {
  for (const c10::IValue& argument : call.arguments) {
    if (argument.isString()) key_ = c10::hash_combine(key_, HashOf(argument.toStringView()));
    uint64_t types = 0;
    ForEachTensor(argument, [&](const at::Tensor& tensor) {
      if (tensor.defined()) types |= uint64_t{1} << (static_cast<int>(tensor.scalar_type()) % 64);
    });
    key_ = c10::hash_combine(key_, types);
  }
  Cache& cache = Cache::Get();
  const std::lock_guard lock(cache.mutex);
  is_needed_ = cache.tried.count(key_) == 0;
}

void Trial::NoteSuccess() const {
  Cache& cache = Cache::Get();
  const std::lock_guard lock(cache.mutex);
  cache.tried.insert(key_);
}

}  // namespace acceld_torch
