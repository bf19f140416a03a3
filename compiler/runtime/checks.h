// Validates what the caller of a compiled model passes in.
//
// Each check returns true, or fills `status` and returns false. `role` is "input", "output" or
// "weight".
#pragma once

#include <stdbool.h>

#include "compiler/runtime/tables.h"

// Sets the code, adds to the message, and returns false.
__attribute__((format(printf, 3, 4))) bool WhetFail(whet_status* status, int32_t code,
                                                    const char* format, ...);

// Copies as much of a struct as the caller's version and ours have in common, which is `size` or
// `our_size` bytes, and says how much in the copy's `struct_size`.
void WhetCopyCommonFields(void* to, const void* from, uint32_t size, uint32_t our_size);

// That `size` can be the size of some version of the struct that is called `name`.
bool WhetCheckStructSize(const char* name, uint32_t size, whet_status* status);

// Fills `options` from the caller's, which may be null, or of an older or newer version. Its
// threads are the caller's or else `tuned_threads`, and at most as many as can run at once.
bool WhetReadOptions(const whet_options* given, int tuned_threads, whet_options* options,
                     whet_status* status);

// The caller's structs may be of another size than ours, so an array cannot simply be indexed.
whet_tensor* WhetTensorAt(const whet_tensor* tensors, size_t index);

// UINT64_MAX if they are too many to count.
uint64_t WhetTensorBytes(const whet_tensor* tensor);

bool WhetCheckCpu(const struct WhetTables* tables, whet_status* status);

// The header and the length, but not the checksum.
bool WhetCheckPacked(const struct WhetPackedHeader* expected, const void* packed, uint64_t bytes,
                     whet_status* status);

// The array itself: its length, and that its structs have room for the shapes of `infos`.
bool WhetCheckArray(const char* role, const whet_tensor* tensors, size_t count,
                    const whet_tensor_info* const* infos, size_t expected, whet_status* status);

// Type, rank and the dimensions that are fixed.
bool WhetCheckForm(const char* role, const whet_tensor_info* info, const whet_tensor* tensor,
                   whet_status* status);

// That `data` can hold the tensor's shape.
bool WhetCheckData(const char* role, const whet_tensor_info* info, const whet_tensor* tensor,
                   whet_status* status);

bool WhetOverlap(const void* a, uint64_t a_bytes, const void* b, uint64_t b_bytes);
