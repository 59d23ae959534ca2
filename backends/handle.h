// Ownership of a driver's object, which a function that is loaded at run time releases.
#pragma once

#include <memory>
#include <type_traits>

namespace acceld::backend {

template <typename Raw, typename Result>
struct Releaser {
  void operator()(Raw raw) const { static_cast<void>(release(raw)); }

  Result (*release)(Raw) = nullptr;
};

// `Result` is what that function returns.
template <typename Raw, typename Result>
using Handle = std::unique_ptr<std::remove_pointer_t<Raw>, Releaser<Raw, Result>>;

template <typename Raw, typename Result>
Handle<Raw, Result> Own(Raw raw, Result (*release)(Raw)) {
  return {raw, {release}};
}

}  // namespace acceld::backend
