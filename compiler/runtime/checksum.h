// The checksum of packed weights, as docs/library.md defines it. It finds damage, not forgery.
#pragma once

#include <stdint.h>

#include "compiler/runtime/pool.h"

// Reads all `bytes`, a multiple of 32, on the pool's threads. Their number does not affect it.
uint64_t WhetChecksum(const char* data, uint64_t bytes, struct WhetPool* pool);
