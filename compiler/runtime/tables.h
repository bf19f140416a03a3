// A compiled model as data: what compiler/artifact writes and the runtime beside it reads. Both
// come from one build of Whet, so these structs are free to change. They have the same layout on
// every target.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)

#include "compiler/runtime/call.h"
#include "compiler/runtime/cpu.h"
#include "compiler/runtime/interface.h"

// NOLINTBEGIN(performance-enum-size, modernize-avoid-c-arrays)

// Sizes are computed into an array of values: first the symbols that the inputs give, then one for
// each formula. A variable keeps its value until a step sets it.
enum WhetOperator {
  kWhetConstant,
  kWhetVariable,
  kWhetAdd,
  kWhetMul,
  kWhetDiv,
  kWhetMod,
  kWhetMin,
  kWhetMax
};

enum WhetAxisTraits {
  kWhetComputed = 1,  // Its size is known only after a run.
  kWhetSqueezed = 2   // It is left out of the shape when its size is 1.
};

// The value of a formula that overflows, and of all that are computed from it.
#define WHET_OVERFLOW INT64_MAX
#define WHET_MAX_TENSOR_BYTES (INT64_C(1) << 40)

struct WhetFormula {
  int64_t op;
  int64_t a;  // The constant, or else the position of an earlier value, as is `b`.
  int64_t b;
};

// Where a symbol's size is read from.
struct WhetSymbol {
  int32_t input;
  int32_t axis;
};

// What offsets count from. The caller's tensors are numbered from kWhetFirstTensor on: the inputs
// and then the outputs of a run, or the weights of a prepack. After them come the routine's
// segments, which are blocks of memory that grow on demand.
enum WhetBase {
  kWhetArena,
  kWhetPacked,
  kWhetLibrarySlots,
  kWhetScratch,
  kWhetDeviceArena,
  kWhetDeviceSlots,
  kWhetFirstTensor
};

struct WhetAddress {
  int64_t base;
  int64_t offset;
};

// The memory that a step needs in a segment, or in each thread's scratch.
struct WhetRoom {
  int64_t base;
  int64_t bytes;  // The position of a value.
};

struct WhetSubject {
  const char* name;
  int64_t value;  // A position.
};

// As Condition in compiler/ir/flow.h.
struct WhetCondition {
  int64_t slack;  // The position of a value.
  const struct WhetSubject* subjects;
  int64_t subject_count;
  const char* requirement;
};

// The steps that loops and branches are made of. Unless it says otherwise, each number is the
// position of a value.

struct WhetCopy {
  struct WhetAddress to;
  struct WhetAddress from;
  int64_t to_offset;  // What lies before it is kept if `to` has to grow.
  int64_t from_offset;
  int64_t bytes;
  int64_t room;  // That `to` needs, if it is in a segment.
};

// Sets a variable, and works out again the formulas that depend on it.
struct WhetSet {
  int64_t variable;
  int64_t value;
  int64_t load_bytes;  // If this count is not 0, an integer so wide at `from` replaces `value`.
  struct WhetAddress from;
  int64_t lowest;  // These two are the ends themselves.
  int64_t highest;
  const char* name;
  const int32_t* dependents;  // Rising.
  int64_t dependent_count;
  int64_t rebinds;  // 1 if the call of some kernel depends on the variable.
};

struct WhetJump {
  int64_t unless;   // It is taken unless this is above 0.
  int64_t target;   // The number of a step.
  int64_t limited;  // 1 if, when it is not taken, a turn begins that counts against the limit.
};

enum WhetStepKind { kWhetCallStep, kWhetCopyStep, kWhetSetStep, kWhetJumpStep, kWhetCheckStep };

struct WhetChoice {
  WhetKernel kernel;
  // A lowest and a highest value for each of the step's sizes. Null in a step's last choice.
  const int64_t* box;
  const struct WhetAddress* arguments;
  int64_t argument_count;
  const char* backend;
  const char* implementation;
  const struct WhetRoom* rooms;
  int64_t room_count;
};

// A record's time, and how much arithmetic there is at the size where it was measured.
struct WhetTiming {
  int64_t work;
  double us;
};

// Takes timings in order of rising work. Between two it follows the line through them, and beyond
// the ends it keeps in proportion. 0 if there are none.
static inline double WhetPredictUs(const struct WhetTiming* timings, int64_t count, int64_t work) {
  if (count == 0) return 0;
  const struct WhetTiming* above = timings;
  while (above->work < work && above + 1 < timings + count) ++above;
  if (above->work == work || above->work == 0) return above->us;
  if (above == timings || above->work < work) return above->us * (double)work / (double)above->work;
  const struct WhetTiming* below = above - 1;
  const double share = (double)(work - below->work) / (double)(above->work - below->work);
  return below->us + share * (above->us - below->us);
}

struct WhetStep {
  int64_t kind;
  const char* description;  // For messages.
  const void* control;      // The struct for its kind. Only a call has the fields below.
  const int32_t* sizes;     // Positions of values.
  int64_t size_count;
  const struct WhetChoice* choices;  // The first whose box holds the sizes is taken.
  int64_t argument_count;            // Of the choice with the most.
  struct WhetAddress shared;
  int64_t work;  // The position of a value.
  const struct WhetTiming* timings;
  int64_t timing_count;
};

struct WhetRoutine {
  const struct WhetStep* steps;
  int64_t step_count;
  int64_t tensor_count;  // The caller's.
  int64_t segment_count;
  // Both are multiples of 64.
  int64_t arena_bytes;
  int64_t scratch_bytes;
  int64_t device_arena_bytes;    // Offsets in it are multiples of 256.
  int64_t device_segment_count;  // The last so many of the segments are on the device.
};

enum { kWhetPackedWithoutChecksum = 1, kWhetPackedVersion = 2 };

// How packed weights begin. This one is a stored format.
struct WhetPackedHeader {
  char magic[8];  // "WHETPACK"
  uint32_t version;
  uint32_t header_bytes;
  uint64_t total_bytes;
  uint8_t graph_hash[32];
  uint8_t layout_hash[32];
  uint64_t checksum;  // Of the first part. 0 in WhetTables.
  uint8_t zeros[32];
};

// A stretch of the packed weights that the same targets read. A library for one target has one.
struct WhetPart {
  int64_t offset;
  int64_t bytes;
  int64_t checksum_offset;  // The first part's is in the header, and any others' in the first part.
  int64_t used;             // 1 if the target of these tables reads it.
};

// A library has one for each of its targets.
struct WhetTables {
  whet_descriptor descriptor;
  const struct WhetTables* next;     // Its features are no better. Null in the last.
  uint64_t cpu_features;             // As from WhetCpuFeatures.
  struct WhetProcessor processor;    // That the code is made for.
  const struct WhetSymbol* symbols;  // As in the descriptor.
  const struct WhetFormula* formulas;
  int64_t formula_count;
  // Positions of values: the dimensions of each input, and then of each output, end to end.
  const int32_t* dimensions;
  const int32_t* traits;  // The WhetAxisTraits of each of those.
  // Where a run leaves each output. For one that is not `sized_by_run`, that is the caller's
  // tensor.
  const struct WhetAddress* results;
  const struct WhetCondition* conditions;  // On the inputs' sizes.
  int64_t condition_count;
  struct WhetRoutine run;
  struct WhetRoutine prepack;
  struct WhetPackedHeader header;
  const struct WhetPart* parts;
  int64_t part_count;
  const char* baked;                             // Null unless the weights are baked in.
  const struct WhetLibraryFunctions* libraries;  // Null unless a step calls a library.
  const struct WhetLibraryCall* library_calls;   // Only the folder `libraries` looks inside.
  int64_t library_call_count;
  // Both are null unless a step runs on a GPU. The folder `cuda` defines them.
  const struct WhetDeviceFunctions* device;
  const struct WhetDeviceTables* device_tables;
};

// The loaded libraries, and the weights as they have laid them out. Safe to share between threads.
struct WhetLibraries;
// What one calling thread needs to run the calls.
struct WhetLibraryContext;

// A table, so that a model that calls no library can do without that folder. A function that fails
// fills `status`, and those that destroy accept null.
struct WhetLibraryFunctions {
  struct WhetLibraries* (*create)(int threads, whet_status* status);
  void (*destroy)(struct WhetLibraries* libraries);
  // Loads the libraries that the tables' calls use, and has them lay out the weights that are new
  // to them. If `lazy`, that waits for each call's first run. `constants` outlives the libraries.
  struct WhetLibraryContext* (*create_context)(struct WhetLibraries* libraries,
                                               const struct WhetTables* tables,
                                               const char* constants, bool lazy,
                                               whet_status* status);
  void (*destroy_context)(struct WhetLibraryContext* context);
  // An array with a pointer for each call. The address of one is that call's first argument.
  void** (*slots)(struct WhetLibraryContext* context);
  // If the last call failed, says why and returns true.
  bool (*failed)(struct WhetLibraryContext* context, whet_status* status);
};

// NOLINTEND(performance-enum-size, modernize-avoid-c-arrays)
