// The runtime serves any model, whose tables it takes as an argument of the three functions here. A
// library binds those to its own tables (exports.c), and Whet to those of a model that it loads.
// The rest of interface.h finds the tables through a handle, so both call those functions directly.
#pragma once

#include "compiler/runtime/tables.h"

#ifdef __cplusplus
extern "C" {
#endif

// What a process lends to several models, in place of each making its own. It outlives them.
struct WhetShared {
  struct WhetPool* pool;
  int threads;  // The pool's.
  // A library is then handed a step's weights only when the step first runs, so a hook may still
  // write them. It lays out the weights at one address once for all the models.
  struct WhetLibraries* libraries;
  struct WhetDevice* device;  // The same goes for it. May be null if no model uses a GPU.
};

whet_status WhetDescribe(const struct WhetTables* tables, const whet_descriptor** descriptor);
whet_status WhetPrepack(const struct WhetTables* tables, const whet_options* options,
                        const whet_tensor* weights, size_t weight_count, void* packed,
                        uint64_t packed_bytes);
// `shared` may be null. If it is not, the checksum of packed weights is not verified.
whet_status WhetModelCreate(const struct WhetTables* tables, const struct WhetShared* shared,
                            const whet_options* options, whet_model** model);

// Libraries do not export this. A hook is set in the frame, which also says where tensors are.
struct WhetFrame* WhetFrameOf(whet_context* context);

#ifdef __cplusplus
}
#endif
