// What PyTorch asks of any accelerator: its allocator, devices, streams, events and pinned memory.
#pragma once

namespace acceld_torch {

void RegisterRuntime();

}  // namespace acceld_torch
