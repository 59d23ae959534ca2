// Apart from version.h, so that a new commit only relinks the programs that tell it.
#pragma once

// Abbreviated, or "unknown" outside a git checkout.
extern "C" const char kAcceldCommit[];
