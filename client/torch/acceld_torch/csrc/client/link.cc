#include "client/link.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <atomic>
#include <tuple>
#include <type_traits>

namespace acceld_torch {
namespace {

namespace py = pybind11;

// The interpreter's lock is held.
py::handle Links() {
  static PyObject* links = nullptr;
  if (links == nullptr) links = py::module_::import("acceld_torch._links").release().ptr();
  return links;
}

template <typename Result = void, typename... Arguments>
Result CallLink(c10::DeviceIndex index, const char* method, Arguments&&... arguments) {
  const py::gil_scoped_acquire lock;
  const py::object result =
      Links().attr("get")(int{index}).attr(method)(std::forward<Arguments>(arguments)...);
  if constexpr (!std::is_void_v<Result>) return result.cast<Result>();
}

std::tuple<uint64_t, uint64_t, uint64_t> AsTuple(BufferRange range) {
  return {range.buffer, range.offset, range.size};
}

}  // namespace

c10::DeviceIndex Link::DeviceCount() noexcept {
  // PyTorch asks for it in every backward pass.
  static std::atomic<int> known = 0;
  if (known > 0) return static_cast<c10::DeviceIndex>(known);
  const py::gil_scoped_acquire lock;
  try {
    known = Links().attr("count")().cast<int>();
  } catch (py::error_already_set& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();
    } else {
      error.discard_as_unraisable("counting acceld's devices");
    }
  }
  return static_cast<c10::DeviceIndex>(known);
}

void Link::Open() const { CallLink(index_, "open"); }

NewBuffer Link::Allocate(uint64_t size) const {
  auto [id, text] = CallLink<std::pair<uint64_t, std::string>>(index_, "allocate", size);
  return {id, std::move(text)};
}

std::pair<size_t, size_t> Link::MemoryInfo() const {
  return CallLink<std::pair<size_t, size_t>>(index_, "memory_info");
}

void Link::Send() const { CallLink(index_, "send"); }
void Link::Free(uint64_t buffer) const { CallLink(index_, "free", buffer); }

void Link::Read(BufferRange source, HostBytes target) const {
  CallLink(index_, "read", AsTuple(source), std::move(target));
}

void Link::Write(HostBytes source, BufferRange target) const {
  CallLink(index_, "write", std::move(source), AsTuple(target));
}

void Link::CopyFrom(const Link& other, BufferRange source, BufferRange target) const {
  CallLink(index_, "copy_from", int{other.index_}, AsTuple(source), AsTuple(target));
}

void Link::Synchronize() const { CallLink(index_, "synchronize"); }
bool Link::IsIdle() const { return CallLink<bool>(index_, "is_idle"); }
uint64_t Link::Mark(bool timed) const { return CallLink<uint64_t>(index_, "mark", timed); }
bool Link::HasPassed(uint64_t mark) const { return CallLink<bool>(index_, "has_passed", mark); }
void Link::Await(uint64_t mark) const { CallLink(index_, "await_mark", mark); }

double Link::MillisecondsBetween(uint64_t first, uint64_t second) const {
  return CallLink<double>(index_, "milliseconds_between", first, second);
}

}  // namespace acceld_torch
