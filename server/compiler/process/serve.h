// The main loop of a compiler process, which runs one worker's compilers so that their crashes
// cannot reach the session's buffers. The daemon starts it at the worker's first cache miss.
//
// It stays for the jobs that follow, because glslang and Slang each take a quarter of a second to
// set up, and a tensor program has many small kernels. Belongs to the process's only thread.
#pragma once

#include "backends/backend.h"

namespace acceld::compile {

// Answers each CompileJob on `socket`. Returns once that closes, or has been idle for a minute.
void ServeCompileJobs(int socket, backend::OfflineCompiler& compiler);

}  // namespace acceld::compile
