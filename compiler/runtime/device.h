// What the rest of the runtime asks of the folder `cuda`. It is a table, so that a model that uses
// no GPU can do without that folder.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)

#include "compiler/runtime/memory.h"
#include "compiler/runtime/tables.h"

// A GPU, with the libraries, the code and the weights that its users have needed so far. Safe to
// share between threads.
struct WhetDevice;
// What one calling thread needs to run steps on a device. Steps are only queued, until a copy or
// `finish` needs their results.
struct WhetDeviceContext;

// A function that fails fills `status`, and those that destroy accept null.
struct WhetDeviceFunctions {
  // `ordinal` counts among the GPUs that the process can see.
  struct WhetDevice* (*create)(int ordinal, whet_status* status);
  void (*destroy)(struct WhetDevice* device);
  // Loads what the calls need, and uploads the constants that are new to the device. If `lazy`, the
  // uploads wait for each call's first run. `constants` outlives the device.
  struct WhetDeviceContext* (*create_context)(struct WhetDevice* device,
                                              const struct WhetDeviceTables* tables,
                                              const char* constants, bool lazy,
                                              whet_status* status);
  void (*destroy_context)(struct WhetDeviceContext* context);
  // An array with a pointer for each call. The address of one is that call's first argument.
  void** (*slots)(struct WhetDeviceContext* context);
  // Waits for the queued steps, frees the device's memory in `memory`, and gives it `bytes` anew.
  // With 0 bytes, or after a failure, it is left empty.
  bool (*resize)(struct WhetDeviceContext* context, struct WhetMapping* memory, size_t bytes,
                 whet_status* status);
  // Waits for the queued steps. If one has failed since this was last called, returns false. Then
  // either `*out_of_range` is the call in which a lookup left its range, or that is null and
  // `status` is filled.
  bool (*finish)(struct WhetDeviceContext* context, const struct WhetCall** out_of_range,
                 whet_status* status);
};
