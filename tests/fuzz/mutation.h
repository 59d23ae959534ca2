// Random changes to a fuzzer's input.
#pragma once

#include <random>
#include <string>

#include "google/protobuf/message.h"

namespace acceld::fuzz {

void MutateBytes(std::string& bytes, std::mt19937_64& random);
// Sets, clears, copies or moves some field, at any depth. `bytes` stay a message of that type.
void MutateMessage(const google::protobuf::Message& type, std::string& bytes,
                   std::mt19937_64& random);

}  // namespace acceld::fuzz
