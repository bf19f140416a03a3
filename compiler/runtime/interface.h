// The C interface of a compiled model. It never changes, except that structs may gain fields at
// their end and enums may gain values. A model's header is this file from the first #ifndef on,
// with the model's name in place of MODEL.
// NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size)
#ifndef WHET_ABI_VERSION
#define WHET_ABI_VERSION 1

#include <stddef.h>
#include <stdint.h>

// Every struct begins with its own size. Set `struct_size` to sizeof the struct in those you fill.
// The library touches nothing past that size, so a program that was built with an older header goes
// on working: fields that its structs lack count as zero. An older library leaves alone the fields
// that it does not know, but refuses `whet_options` in which one of those is not zero.

enum {
  WHET_OK = 0,
  WHET_INVALID_ARGUMENT = 1,    // A null pointer, a wrong count, a misaligned or small buffer.
  WHET_WRONG_TYPE = 2,          // Of an input or a weight.
  WHET_WRONG_SHAPE = 3,         // A rank or a fixed dimension is wrong, or two inputs disagree.
  WHET_SIZE_OUT_OF_RANGE = 4,   // A size is outside its range, or breaks a condition of the model.
  WHET_INDEX_OUT_OF_RANGE = 5,  // A value used as an index, such as a token id, left its table.
  WHET_WRONG_WEIGHTS = 6,       // Packed weights are missing, damaged or for another library.
  WHET_UNSUPPORTED_CPU = 7,
  WHET_OUT_OF_RESOURCES = 8,  // Memory or threads.
  WHET_BACKEND_FAILED = 9,    // A library that the model calls is not installed, or has failed.
  WHET_TOO_MANY_TURNS = 10,   // Loops went past `max_turns`.
  WHET_OUTPUT_TOO_SMALL = 11  // See MODEL_run.
};

// What every function returns. It owns nothing, and its size is fixed.
typedef struct whet_status {
  uint32_t struct_size;
  int32_t code;
  char message[504];  // One line, ended by a zero byte. Empty for WHET_OK.
} whet_status;

// The numbers are those of ONNX. A bool is one byte, 0 or 1; f16 is IEEE binary16, and bf16 the
// upper half of an f32.
enum {
  WHET_F32 = 1,
  WHET_U8 = 2,
  WHET_I8 = 3,
  WHET_U16 = 4,
  WHET_I16 = 5,
  WHET_I32 = 6,
  WHET_I64 = 7,
  WHET_BOOL = 9,
  WHET_F16 = 10,
  WHET_F64 = 11,
  WHET_U32 = 12,
  WHET_U64 = 13,
  WHET_BF16 = 16
};

#define WHET_MAX_RANK 16
#define WHET_PACKED_ALIGNMENT 64

// A dense row-major array in the caller's memory.
typedef struct whet_tensor {
  uint32_t struct_size;
  int32_t type;
  void* data;      // Aligned to its element. 64 bytes is fastest.
  uint64_t bytes;  // How much room `data` has.
  int32_t rank;
  int64_t shape[WHET_MAX_RANK];
} whet_tensor;

typedef struct whet_dimension {
  uint32_t struct_size;
  const char* name;  // A symbol, a formula such as "past + seq", or "" for a fixed size.
  int64_t lowest;
  int64_t highest;  // INT64_MAX if there is no upper end.
  int64_t typical;  // The typical sizes of all dimensions agree with each other.
  int64_t step;     // Every so many sizes from the lowest are allowed, at most.
} whet_dimension;

typedef struct whet_tensor_info {
  uint32_t struct_size;
  int32_t type;
  const char* name;
  int32_t rank;  // A run may give an output fewer axes, if the model squeezes out those of size 1.
  // Of a weight: its place in the graph, which is the same in every export of one architecture.
  int32_t place;
  const whet_dimension* const* dimensions;
  uint64_t max_bytes;  // Enough for any size in range, or 0 if there is no such bound.
  // Values that are safe as test data. Both are infinite if the model does not say.
  double lowest_value;
  double highest_value;
  int64_t sized_by_run;  // 1 for an output whose shape depends on the inputs' values, and else 0.
} whet_tensor_info;

typedef struct whet_step_info {
  uint32_t struct_size;
  const char* label;
  double recorded_us;  // The time that its records predict; 0 if it was not tuned.
  const char* backend;
  const char* implementation;
  int32_t workload;   // Equal for steps that do the same computation.
  const char* nodes;  // The names of the model's nodes that it computes, separated by line breaks.
} whet_step_info;

// It, and all that it points to, lasts as long as the library. In a library with code for several
// targets, it is that of the `target` which runs on this machine.
typedef struct whet_descriptor {
  uint32_t struct_size;
  uint32_t abi_version;
  const char* whet_version;
  const char* name;
  const char* target;
  const char* graph_hash;  // SHA-256 of the computation, without tensor names or weight values.
  const char* model_hash;  // SHA-256 of the graph's hash and the baked weights.
  uint64_t packed_bytes;   // The size of packed weights; 0 if they are baked in.
  // The most that a context holds with the tuned number of threads, or 0 if its memory grows.
  uint64_t context_bytes;
  int32_t threads;  // That number.
  uint32_t input_count;
  uint32_t output_count;
  uint32_t weight_count;  // 0 if they are baked in.
  uint32_t symbol_count;
  uint32_t step_count;
  uint32_t flag_count;
  const whet_tensor_info* const* inputs;
  const whet_tensor_info* const* outputs;
  const whet_tensor_info* const* weights;
  const whet_dimension* const* symbols;
  const whet_step_info* const* steps;  // At the typical sizes.
  const char* const* flags;            // How the model file was read, as in "--dim=seq=1..512".
  // All that the library has code for, the most capable first.
  const char* const* targets;
  uint64_t target_count;
} whet_descriptor;

enum {
  // Takes packed weights on trust, and so does not read them all before the first run.
  WHET_SKIP_CHECKSUM = 1
};

// Calls `task(argument, i)` for each i below `count`, on as many threads as it has to spare, and
// returns when all those calls have. They may come in any order, or one after another.
typedef void (*whet_borrow_threads)(void (*task)(void* argument, size_t i), void* argument,
                                    size_t count);

// Zero is the default for every field but the first.
typedef struct whet_options {
  uint32_t struct_size;
  // 0 for the number that was tuned for. Capped by CPU affinity and by the cgroup's quota.
  int32_t threads;
  // What prepack wrote, if the weights are not baked in. It is not copied: it must outlive the
  // model, and be aligned to WHET_PACKED_ALIGNMENT. It may be a read-only mapping of a file.
  const void* packed;
  uint64_t packed_bytes;
  uint64_t flags;  // WHET_SKIP_CHECKSUM, or 0.
  // The most turns in one run, over all loops whose length depends on values. 0 for 10,000,000.
  uint64_t max_turns;
  // How far a context's memory may grow. 0 for half of what the machine or the cgroup has.
  uint64_t max_context_bytes;
  // For a program that has a thread pool: the model then starts no threads, and MODEL_run calls
  // this, at most once and on its caller's thread, to use up to `threads` of the program's.
  whet_borrow_threads borrow_threads;
} whet_options;

// Weights and threads. Any number of threads may use one at once.
typedef struct whet_model whet_model;
// The memory that a run needs. One thread at a time may use it.
typedef struct whet_context whet_context;

#endif  // WHET_ABI_VERSION

#ifndef MODEL_WHET_FUNCTIONS
#define MODEL_WHET_FUNCTIONS

#ifdef __cplusplus
extern "C" {
#endif

// None of these aborts, prints or throws. Arrays of tensors are in the descriptor's order.

// Works on any CPU of the right architecture.
whet_status MODEL_describe(const whet_descriptor** descriptor);

// Turns weights that are not baked in into the form that the model reads, on all of its targets.
// `packed` has room for the descriptor's `packed_bytes` and is aligned to WHET_PACKED_ALIGNMENT; it
// may be saved as a file. `options` may be null, and only its `threads` is used.
whet_status MODEL_prepack(const whet_options* options, const whet_tensor* weights,
                          size_t weight_count, void* packed, uint64_t packed_bytes);

// Checks the CPU and the weights, starts the threads, and hands constants to any library that the
// model calls. `options` may be null.
whet_status MODEL_model_create(const whet_options* options, whet_model** model);
// Destroy its contexts first. Accepts null.
whet_status MODEL_model_destroy(whet_model* model);

whet_status MODEL_context_create(whet_model* model, whet_context** context);
// Accepts null.
whet_status MODEL_context_destroy(whet_context* context);

// Sets each output's `type`, `rank`, `shape` and `bytes` from the inputs' types and shapes. No
// `data` is read or changed. Of an output that is `sized_by_run`, the dimensions that are not known
// yet are -1, and `bytes` is its `max_bytes`.
whet_status MODEL_output_shapes(whet_context* context, const whet_tensor* inputs,
                                size_t input_count, whet_tensor* outputs, size_t output_count);

// Writes each output to its `data`, which overlaps no other tensor, and sets its `type`, `rank` and
// `shape`. Allocates nothing unless the descriptor's `context_bytes` is 0, though a library that it
// calls may. After a failure the outputs mean nothing, and the context is usable.
//
// An output that is `sized_by_run` may have null `data`. Its `bytes` is then set too, and it is
// left for MODEL_fetch_output. So is one whose `data` proves too small; the run then returns
// WHET_OUTPUT_TOO_SMALL, which is the one failure after which the other outputs are good.
whet_status MODEL_run(whet_context* context, const whet_tensor* inputs, size_t input_count,
                      whet_tensor* outputs, size_t output_count);

// Copies an output that is `sized_by_run` from the context's last run to `output`, and sets its
// `type`, `rank` and `shape`.
whet_status MODEL_fetch_output(whet_context* context, size_t position, whet_tensor* output);

// From now on, each run adds the nanoseconds that step i took to `step_ns[i]`. Null turns it off.
whet_status MODEL_profile(whet_context* context, int64_t* step_ns, size_t step_count);
// Fills `info`, whose `struct_size` is set, for the sizes of the context's last run, or else for
// the typical ones. `struct_size` becomes the number of bytes that were filled.
whet_status MODEL_describe_step(whet_context* context, size_t step, whet_step_info* info);

#ifdef __cplusplus
}
#endif

#endif  // MODEL_WHET_FUNCTIONS
// NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size)
