// Judges what the caller of a compiled model passes in. Inside compiled models only.
//
// Each check returns true, or fills `status` and returns false. `role` is "input", "output" or
// "weight".
#pragma once

#include <stdbool.h>

#include "compiler/runtime/tables.h"

// Returns false.
__attribute__((format(printf, 3, 4))) bool WhetFail(whet_status* status, int32_t code,
                                                    const char* format, ...);

// The caller's structs may be longer than ours, so an array of them cannot simply be indexed.
whet_tensor* WhetTensorAt(const whet_tensor* tensors, size_t index);

uint64_t WhetTensorBytes(const whet_tensor* tensor);

bool WhetCheckCpu(uint64_t needed_features, whet_status* status);

bool WhetCheckPacked(const struct WhetPackedHeader* expected, const void* packed, uint64_t bytes,
                     whet_status* status);

// The array itself: its length, and the size of its structs.
bool WhetCheckArray(const char* role, const whet_tensor* tensors, size_t count, size_t expected,
                    whet_status* status);

// Type, rank and the dimensions that are fixed.
bool WhetCheckForm(const char* role, const whet_tensor_info* info, const whet_tensor* tensor,
                   whet_status* status);

// That `data` can hold the tensor's shape.
bool WhetCheckData(const char* role, const whet_tensor_info* info, const whet_tensor* tensor,
                   whet_status* status);

bool WhetOverlap(const void* a, uint64_t a_bytes, const void* b, uint64_t b_bytes);
