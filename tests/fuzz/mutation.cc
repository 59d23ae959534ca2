#include "tests/fuzz/mutation.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "google/protobuf/text_format.h"

namespace acceld::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Ids of either side, and the edges of ranges.
uint64_t PickNumber(std::mt19937_64& random) {
  constexpr uint64_t kFirstDaemonId = 1'000'000'000'000'000;
  switch (random() % 8) {
    case 0:
      return kFirstDaemonId + random() % 8;
    case 1:
      return (uint64_t{1} << random() % 64) + random() % 3 - 1;
    case 2:
      return -(random() % 3);
    case 3:
      return random() >> random() % 64;
    default:
      return random() % 13;
  }
}

// In protobuf's text format.
std::string PickValue(const FieldDescriptor& field, std::mt19937_64& random) {
  const uint64_t number = PickNumber(random);
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return "{}";
    case FieldDescriptor::CPPTYPE_STRING:
      return absl::StrCat("'", std::string(number % 17, static_cast<char>('a' + random() % 3)),
                          "'");
    case FieldDescriptor::CPPTYPE_BOOL:
      return "true";
    case FieldDescriptor::CPPTYPE_UINT64:
      return absl::StrCat(number);
    case FieldDescriptor::CPPTYPE_INT64:
      return absl::StrCat(static_cast<int64_t>(number));
    case FieldDescriptor::CPPTYPE_UINT32:
      return absl::StrCat(static_cast<uint32_t>(number));
    default:
      return absl::StrCat(static_cast<int32_t>(number));
  }
}

void Collect(Message& message, std::vector<Message*>& all) {
  all.push_back(&message);
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) Collect(*reflection.MutableMessage(&message, field), all);
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i)
      Collect(*reflection.MutableRepeatedMessage(&message, field, i), all);
  }
}

void MutateField(Message& top, std::mt19937_64& random) {
  std::vector<Message*> all;
  Collect(top, all);
  Message& message = *all[random() % all.size()];
  const int field_count = message.GetDescriptor()->field_count();
  if (field_count == 0) return;
  const auto& reflection = *message.GetReflection();
  const FieldDescriptor* field =
      message.GetDescriptor()->field(static_cast<int>(random() % field_count));
  const int size = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
  const auto any_index = [&] { return static_cast<int>(random() % size); };
  std::erase_if(
      all, [&](const Message* each) { return each->GetDescriptor() != field->message_type(); });
  const uint64_t choice = random() % 6;
  if (choice == 0 && size > 0) {
    reflection.SwapElements(&message, field, any_index(), size - 1);
    reflection.RemoveLast(&message, field);
  } else if (choice == 0) {
    reflection.ClearField(&message, field);
  } else if (choice == 1 && size > 0) {
    reflection.SwapElements(&message, field, any_index(), any_index());
  } else if (choice <= 3 && !all.empty()) {
    const std::string donor = all[random() % all.size()]->SerializeAsString();
    Message* copy = field->is_repeated() ? reflection.AddMessage(&message, field)
                                         : reflection.MutableMessage(&message, field);
    (void)copy->ParseFromString(donor);
  } else {
    google::protobuf::TextFormat::ParseFieldValueFromString(PickValue(*field, random), field,
                                                            &message);
    if (size > 0 && choice == 4) {
      reflection.SwapElements(&message, field, any_index(),
                              reflection.FieldSize(message, field) - 1);
      reflection.RemoveLast(&message, field);
    }
  }
}

}  // namespace

void MutateBytes(std::string& bytes, std::mt19937_64& random) {
  const size_t at = random() % (bytes.size() + 1);
  const size_t size = random() % 8;
  switch (random() % 3) {
    case 0:
      bytes.replace(at, random() % 2, 1, static_cast<char>(random()));
      break;
    case 1:
      bytes.erase(at, size);
      break;
    default:
      bytes.insert(random() % (bytes.size() + 1), bytes.substr(at, size));
  }
}

void MutateMessage(const Message& type, std::string& bytes, std::mt19937_64& random) {
  const std::unique_ptr<Message> message(type.New());
  if (!message->ParseFromString(bytes)) message->Clear();
  for (uint64_t changes = 1 + random() % 8; changes > 0; --changes) MutateField(*message, random);
  bytes = message->SerializeAsString();
}

}  // namespace acceld::fuzz
