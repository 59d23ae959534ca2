#include "server/config/file.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/config/tenant_config.h"
#include "server/config/yaml_value.h"

namespace acceld::config {
namespace {

constexpr uint64_t kMaxFileBytes = kMiB;

// A pipe or a device could keep a reload waiting for ever.
absl::StatusOr<std::string> ReadSmallFile(const std::filesystem::path& path) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) return InvalidArgument("cannot read ", path.native(), ": ", error.message());
  if (size > kMaxFileBytes)
    return InvalidArgument(path.native(), " has more than ", FormatSize(kMaxFileBytes));
  return ReadFile(path);
}

absl::StatusOr<TlsFiles> ReadTls(const YamlValue& section, const std::filesystem::path& folder,
                                 std::string& key_path) {
  TlsFiles files;
  const std::map<std::string, std::string*> fields = {{"certificate", &files.certificate},
                                                      {"key", &files.key},
                                                      {"client_ca", &files.client_ca},
                                                      {"peer_ca", &files.peer_ca}};
  ASSIGN_OR_RETURN(const auto entries, section.Entries());
  for (const YamlValue& entry : entries) {
    const auto field = fields.find(entry.key());
    if (field == fields.end())
      return entry.Error("there is no such key; there are certificate, key, client_ca and peer_ca");
    ASSIGN_OR_RETURN(const std::string name, entry.Text());
    // The error would show it.
    if (name.starts_with("-----"))
      return entry.Error("it takes the name of a file, not its contents");
    auto contents = ReadSmallFile(folder / name);
    if (!contents.ok()) return entry.Error(contents.status().message());
    if (contents->empty()) return entry.Error(name, " is empty");
    *field->second = *std::move(contents);
    if (field->second == &files.key) key_path = folder / name;
  }
  if (files.certificate.empty() || files.key.empty())
    return section.Error("it needs a certificate and a key");
  if (const absl::Status checked = CheckTls(files); !checked.ok())
    return section.Error(checked.message());
  return files;
}

// A map stands for the NAME=VALUE items that some flags take.
absl::StatusOr<ConfigFile::Flag> ReadFlag(const YamlValue& value) {
  ConfigFile::Flag flag{.name = value.key(), .place = value.Place()};
  ASSIGN_OR_RETURN(const auto parts, value.IsMap() ? value.Entries() : value.Items());
  for (const YamlValue& part : parts) {
    ASSIGN_OR_RETURN(const std::string text, part.Text());
    if (flag.name.ends_with("_size") || flag.name.ends_with("_bytes"))
      RETURN_IF_ERROR(part.Size().status());
    if (flag.name.ends_with("budget") && value.IsMap()) RETURN_IF_ERROR(part.Amount().status());
    flag.values.push_back(value.IsMap() ? absl::StrCat(part.key(), "=", text) : text);
  }
  if (flag.values.empty()) return value.Error("it has no value");
  return flag;
}

}  // namespace

absl::StatusOr<ConfigFile> ReadConfigFile(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadSmallFile(path));
  ASSIGN_OR_RETURN(const YamlValue top, YamlValue::Parse(path, text));
  ASSIGN_OR_RETURN(const auto entries, top.Entries());
  ConfigFile file{.text = text};
  const YamlValue* anonymous = nullptr;
  for (const YamlValue& entry : entries) {
    if (entry.key() == "tls") {
      ASSIGN_OR_RETURN(
          file.tls, ReadTls(entry, std::filesystem::path(path).parent_path(), file.tls_key_path));
    } else if (entry.key() == "tenants") {
      ASSIGN_OR_RETURN(file.tenant_config.tenants, ReadTenants(entry));
    } else if (entry.key() == "anonymous") {
      anonymous = &entry;
      ASSIGN_OR_RETURN(file.tenant_config.anonymous, entry.Text());
    } else {
      ASSIGN_OR_RETURN(file.flags.emplace_back(), ReadFlag(entry));
    }
  }
  const auto& tenants = file.tenant_config.tenants;
  if (anonymous != nullptr &&
      std::ranges::count(tenants, file.tenant_config.anonymous, &core::Policy::name) == 0) {
    return anonymous->Error("there is no tenant \"",
                            PrintableLine(file.tenant_config.anonymous, 64), "\"");
  }
  for (const core::Policy& tenant : tenants) {
    if (anonymous != nullptr && tenant.per_user && tenant.name == file.tenant_config.anonymous) {
      return anonymous->Error("tenant \"", tenant.name,
                              "\" has per_user, which takes the place of this key; remove it");
    }
    if (!tenant.certificate_names.empty() && (!file.tls || file.tls->client_ca.empty())) {
      return InvalidArgument(path, ": tenant \"", tenant.name,
                             "\" has certificates, which need tls.client_ca");
    }
  }
  return file;
}

}  // namespace acceld::config
