// Has Slang's CUDA convert the texels of storage images itself. Slang leaves that to the hardware
// for stores, where it depends on how the array was made, and has no code at all for loads.
#pragma once

#include <string>

#include "acceld/v1/image.pb.h"

namespace acceld::compile::slang {

// Every surface that `code` converts for has that format.
void ConvertSurfaces(v1::ImageFormat format, std::string& code);

}  // namespace acceld::compile::slang
