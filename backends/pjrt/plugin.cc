#include "backends/pjrt/plugin.h"

#include <vector>

#include "absl/strings/numbers.h"
#include "base/api/errors.h"
#include "base/os/dynamic_library.h"
#include "base/status_macros.h"

namespace acceld::backend::pjrt {
namespace {

// The oldest that has every call used here.
constexpr int kMinMinorVersion = 40;

PJRT_NamedValue NamedValue(const std::string& name, const std::string& text) {
  PJRT_NamedValue value{.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                        .name = name.data(),
                        .name_size = name.size(),
                        .value_size = 1};
  if (text == "true" || text == "false") {
    value.type = PJRT_NamedValue_kBool;
    value.bool_value = text == "true";
  } else if (absl::SimpleAtoi(text, &value.int64_value)) {
    value.type = PJRT_NamedValue_kInt64;
  } else if (absl::SimpleAtof(text, &value.float_value)) {
    value.type = PJRT_NamedValue_kFloat;
  } else {
    value.type = PJRT_NamedValue_kString;
    value.string_value = text.data();
    value.value_size = text.size();
  }
  return value;
}

}  // namespace

absl::StatusOr<Plugin> Plugin::Open(const std::string& path,
                                    const std::map<std::string, std::string>& options) {
  ASSIGN_OR_RETURN(const DynamicLibrary library, DynamicLibrary::Open({path}));
  const PJRT_Api* (*get_api)() = nullptr;
  if (!library.Bind("GetPjrtApi", get_api).ok()) return Unavailable(path, " is no PJRT plugin");
  Plugin plugin;
  plugin.api_ = get_api();
  const PJRT_Api_Version& version = plugin.api_->pjrt_api_version;
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < kMinMinorVersion) {
    return Unavailable(path, " has PJRT ", version.major_version, ".", version.minor_version,
                       "; it needs ", PJRT_API_MAJOR, ".", kMinMinorVersion, " or a later 0.x");
  }
  std::vector<PJRT_NamedValue> values;
  values.reserve(options.size());
  for (const auto& [name, text] : options) values.push_back(NamedValue(name, text));
  const absl::Status started = ACCELD_PJRT(plugin, Plugin_Initialize).status();
  const auto created = started.ok()
                           ? ACCELD_PJRT(plugin, Client_Create, .create_options = values.data(),
                                         .num_options = values.size())
                           : started;
  if (!created.ok()) return Unavailable(path, " does not start: ", created.status().message());
  plugin.client_ = created->client;
  return plugin;
}

absl::Status Plugin::Await(PJRT_Event* event) const {
  const auto owned = Own(event, api_->PJRT_Event_Destroy);
  return ACCELD_PJRT(*this, Event_Await, .event = event).status();
}

absl::Status Plugin::Failure(PJRT_Error* error) const {
  Padded<PJRT_Error_Message_Args> text({.error = error});
  Padded<PJRT_Error_GetCode_Args> code({.error = error, .code = PJRT_Error_Code_UNKNOWN});
  Padded<PJRT_Error_Destroy_Args> destroy({.error = error});
  api_->PJRT_Error_Message(&text);
  api_->PJRT_Error_GetCode(&code);
  // Its codes are Abseil's.
  absl::Status status(static_cast<absl::StatusCode>(code.code), {text.message, text.message_size});
  api_->PJRT_Error_Destroy(&destroy);
  return status;
}

}  // namespace acceld::backend::pjrt
