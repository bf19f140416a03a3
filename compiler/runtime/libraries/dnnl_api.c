#include "compiler/runtime/libraries/dnnl_api.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WHET_FIND_IN(table, name) \
  WhetFindFunction(dnnl->library, "dnnl_" #name, (void*)&(table).name)
#define WHET_FIND(name) WHET_FIND_IN(dnnl->api, name)
#define WHET_FIND_2(name) WHET_FIND_IN(dnnl->api.v2, name)
#define WHET_FIND_3(name) WHET_FIND_IN(dnnl->api.v3, name)

static bool FindDnnlFunctions(struct WhetDnnl* dnnl) {
  WHET_FIND(primitive_attr_set_fpmath_mode);
  const bool common =
      WHET_FIND(fmt_tag2str) && WHET_FIND(engine_create) && WHET_FIND(engine_destroy) &&
      WHET_FIND(stream_create) && WHET_FIND(stream_destroy) && WHET_FIND(memory_desc_equal) &&
      WHET_FIND(memory_desc_get_size) && WHET_FIND(memory_create) &&
      WHET_FIND(memory_get_memory_desc) && WHET_FIND(memory_set_data_handle) &&
      WHET_FIND(memory_destroy) && WHET_FIND(primitive_attr_create) &&
      WHET_FIND(primitive_attr_set_scratchpad_mode) && WHET_FIND(primitive_attr_set_post_ops) &&
      WHET_FIND(primitive_attr_destroy) && WHET_FIND(post_ops_create) &&
      WHET_FIND(post_ops_append_binary) && WHET_FIND(post_ops_destroy) &&
      WHET_FIND(reorder_primitive_desc_create) && WHET_FIND(primitive_desc_query) &&
      WHET_FIND(primitive_desc_query_md) && WHET_FIND(primitive_desc_destroy) &&
      WHET_FIND(primitive_create) && WHET_FIND(primitive_execute) && WHET_FIND(primitive_destroy) &&
      WHET_FIND(sgemm);
  if (dnnl->is_v2) {
    return common && WHET_FIND_2(memory_desc_init_by_tag) &&
           WHET_FIND_2(memory_desc_init_by_strides) && WHET_FIND_2(post_ops_append_sum) &&
           WHET_FIND_2(post_ops_append_eltwise) &&
           WHET_FIND_2(dilated_convolution_forward_desc_init) && WHET_FIND_2(matmul_desc_init) &&
           WHET_FIND_2(pooling_forward_desc_init) && WHET_FIND_2(softmax_forward_desc_init) &&
           WHET_FIND_2(eltwise_forward_desc_init) && WHET_FIND_2(primitive_desc_create);
  }
  return common && WHET_FIND_3(memory_desc_create_with_tag) &&
         WHET_FIND_3(memory_desc_create_with_strides) && WHET_FIND_3(memory_desc_destroy) &&
         WHET_FIND_3(post_ops_append_sum) && WHET_FIND_3(post_ops_append_eltwise) &&
         WHET_FIND_3(convolution_forward_primitive_desc_create) &&
         WHET_FIND_3(matmul_primitive_desc_create) &&
         WHET_FIND_3(pooling_forward_primitive_desc_create) &&
         WHET_FIND_3(softmax_forward_primitive_desc_create) &&
         WHET_FIND_3(eltwise_forward_primitive_desc_create);
}

bool WhetDnnlLoad(struct WhetDnnl* dnnl, whet_status* status) {
  static const char* const kFiles[] = {"libdnnl.so.3", "libdnnl.so.2", NULL};
  static const struct WhetSearch kSearch = {
      "WHET_DNNL_LIBRARY", kFiles,
      "the dnnl backend needs oneDNN 2 or 3: install it, as with `apt install libdnnl-dev`"};
  dnnl->library = WhetLoadLibrary(&kSearch, status);
  if (!dnnl->library) return false;
  const struct WhetDnnlVersion* version = WHET_FIND(version) ? dnnl->api.version() : NULL;
  dnnl->is_v2 = version && version->major == 2;
  if (!version || (version->major != 2 && version->major != 3) || !FindDnnlFunctions(dnnl)) {
    return WhetBackendFail(status, "%s. The file that was found is neither; see %s", kSearch.advice,
                           kSearch.variable);
  }
  char* name = dnnl->backend.version;
  snprintf(name, sizeof dnnl->backend.version, "oneDNN %d.%d.%d", version->major, version->minor,
           version->patch);
  if (version->cpu_runtime != kDnnlSequential &&
      (version->cpu_runtime != kDnnlOpenMp || !WhetFindOpenMp(dnnl->library, &dnnl->openmp))) {
    return WhetBackendFail(status,
                           "this %s would run threads of its own; install one that is built for "
                           "OpenMP or for no threads, or set %s to its file",
                           name, kSearch.variable);
  }
  return dnnl->api.engine_create(&dnnl->engine, kDnnlCpu, 0) == 0 ||
         WhetBackendFail(status, "%s cannot run on this CPU", name);
}

void WhetDnnlClose(struct WhetDnnl* dnnl) {
  if (dnnl->engine) dnnl->api.engine_destroy(dnnl->engine);
  if (dnnl->library) dlclose(dnnl->library);
}

// Layouts are numbered differently from one release to the next, but all that we use come early.
static int DnnlTag(const struct WhetDnnl* dnnl, const char* layout) {
  enum { kTagsTried = 256 };
  for (int tag = kDnnlAnyLayout; tag < kTagsTried; ++tag) {
    if (strcmp(dnnl->api.fmt_tag2str(tag), layout) == 0) return tag;
  }
  return 0;
}

void* WhetDnnlTensor(const struct WhetDnnl* dnnl, int type, int rank, const int64_t* dimensions,
                     const int64_t* strides, const char* layout) {
  const struct WhetDnnlApi* api = &dnnl->api;
  const int tag = strides ? 0 : DnnlTag(dnnl, layout);
  void* tensor = dnnl->is_v2 ? calloc(1, kDnnl2TensorBytes) : NULL;
  int failure = 1;
  if (!dnnl->is_v2 && strides) {
    failure = api->v3.memory_desc_create_with_strides(&tensor, rank, dimensions, type, strides);
  } else if (!dnnl->is_v2 && tag) {
    failure = api->v3.memory_desc_create_with_tag(&tensor, rank, dimensions, type, tag);
  } else if (tensor && strides) {
    failure = api->v2.memory_desc_init_by_strides(tensor, rank, dimensions, type, strides);
  } else if (tensor && tag) {
    failure = api->v2.memory_desc_init_by_tag(tensor, rank, dimensions, type, tag);
  }
  if (failure && dnnl->is_v2) free(tensor);
  return failure ? NULL : tensor;
}

void WhetDnnlFreeTensor(const struct WhetDnnl* dnnl, void* tensor) {
  if (dnnl->is_v2) {
    free(tensor);
  } else if (tensor) {
    dnnl->api.v3.memory_desc_destroy(tensor);
  }
}

struct DnnlFunction {
  int number;
  float alpha;
  float beta;
};

// A map's function, or what follows a pool. Its number is 0 if there is none.
static struct DnnlFunction FunctionOf(const struct WhetDnnl* dnnl,
                                      const struct WhetOperation* operation) {
  static const int kNumbers[][2] = {[kWhetSigmoid] = {kDnnl2Logistic, kDnnl3Logistic},
                                    [kWhetTanh] = {kDnnl2Tanh, kDnnl3Tanh},
                                    [kWhetGelu] = {kDnnl2Gelu, kDnnl3Gelu}};
  if (operation->kind == kWhetMap) {
    return (struct DnnlFunction){kNumbers[operation->activation][!dnnl->is_v2]};
  }
  if (operation->kind != kWhetSumPool) return (struct DnnlFunction){0};
  // The library takes the mean.
  double factor = operation->scale;
  for (int d = 0; d < kWhetImageRank; ++d) factor *= (double)operation->windows[d].taps;
  if (fabs(factor - 1) < 2e-7) return (struct DnnlFunction){0};
  return (struct DnnlFunction){dnnl->is_v2 ? kDnnl2Linear : kDnnl3Linear, (float)factor, 0};
}

static int SetPostOps(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                      const void* addend, void* attributes) {
  const struct WhetDnnlApi* api = &dnnl->api;
  void* steps = NULL;
  int failure = api->post_ops_create(&steps);
  if (failure) return failure;
  if (addend) {
    failure = api->post_ops_append_binary(steps, kDnnlAdd, addend);
  } else if (WhetIsPrefilled(operation)) {
    failure = dnnl->is_v2 ? api->v2.post_ops_append_sum(steps, 1)
                          : api->v3.post_ops_append_sum(steps, 1, 0, 0);
  }
  const struct DnnlFunction f = FunctionOf(dnnl, operation);
  if (!failure && f.number && operation->kind != kWhetMap) {
    failure = dnnl->is_v2 ? api->v2.post_ops_append_eltwise(steps, 1, f.number, f.alpha, f.beta)
                          : api->v3.post_ops_append_eltwise(steps, f.number, f.alpha, f.beta);
  }
  if (!failure) failure = api->primitive_attr_set_post_ops(attributes, steps);
  api->post_ops_destroy(steps);
  return failure;
}

// An operation's windows and functions as the library takes them.
struct DnnlNumbers {
  int64_t strides[kDnnlMostDimensions];
  int64_t taps[kDnnlMostDimensions];
  int64_t gaps[kDnnlMostDimensions];
  int64_t before[kDnnlMostDimensions];
  int64_t after[kDnnlMostDimensions];
  int pool;
  struct DnnlFunction function;
};

static struct DnnlNumbers NumbersOf(const struct WhetDnnl* dnnl,
                                    const struct WhetOperation* operation) {
  struct DnnlNumbers numbers = {
      .pool = operation->kind == kWhetMaxPool ? kDnnlMaxPool : kDnnlAveragePool,
      .function = FunctionOf(dnnl, operation)};
  for (int d = 0; d < operation->rank; ++d) {
    const struct WhetWindow* window = &operation->windows[kWhetImageRank - operation->rank + d];
    numbers.strides[d] = window->stride;
    numbers.taps[d] = window->taps;
    numbers.gaps[d] = window->dilation - 1;
    numbers.before[d] = window->before;
    numbers.after[d] = WhetPaddingAfter(window);
  }
  return numbers;
}

static int ChooseInVersion2(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                            const struct WhetDnnlTensors* t, const void* attributes,
                            void** choice) {
  const struct WhetDnnlApi* api = &dnnl->api;
  const struct DnnlNumbers n = NumbersOf(dnnl, operation);
  int64_t room[kDnnl2OperationBytes / sizeof(int64_t)] = {0};
  int failure = 0;
  if (operation->kind == kWhetDense) {
    failure = api->v2.matmul_desc_init(room, t->source, t->weights, t->bias, t->result);
  } else if (operation->kind == kWhetConvolution) {
    failure = api->v2.dilated_convolution_forward_desc_init(
        room, kDnnlInference, kDnnlDirect, t->source, t->weights, t->bias, t->result, n.strides,
        n.gaps, n.before, n.after);
  } else if (operation->kind == kWhetSoftmax) {
    failure = api->v2.softmax_forward_desc_init(room, kDnnlInference, t->source, 1);
  } else if (operation->kind == kWhetMap) {
    failure = api->v2.eltwise_forward_desc_init(room, kDnnlInference, n.function.number, t->source,
                                                n.function.alpha, n.function.beta);
  } else {
    failure = api->v2.pooling_forward_desc_init(room, kDnnlInference, n.pool, t->source, t->result,
                                                n.strides, n.taps, n.before, n.after);
  }
  return failure ? failure
                 : api->v2.primitive_desc_create(choice, room, attributes, dnnl->engine, NULL);
}

static int ChooseInVersion3(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                            const struct WhetDnnlTensors* t, const void* attributes,
                            void** choice) {
  const struct WhetDnnlApi* api = &dnnl->api;
  const struct DnnlNumbers n = NumbersOf(dnnl, operation);
  switch (operation->kind) {
    case kWhetDense:
      return api->v3.matmul_primitive_desc_create(choice, dnnl->engine, t->source, t->weights,
                                                  t->bias, t->result, attributes);
    case kWhetConvolution:
      return api->v3.convolution_forward_primitive_desc_create(
          choice, dnnl->engine, kDnnlInference, kDnnlDirect, t->source, t->weights, t->bias,
          t->result, n.strides, n.gaps, n.before, n.after, attributes);
    case kWhetSoftmax:
      return api->v3.softmax_forward_primitive_desc_create(choice, dnnl->engine, kDnnlInference,
                                                           kDnnlAccurateSoftmax, t->source,
                                                           t->result, 1, attributes);
    case kWhetMap:
      return api->v3.eltwise_forward_primitive_desc_create(
          choice, dnnl->engine, kDnnlInference, n.function.number, t->source, t->result,
          n.function.alpha, n.function.beta, attributes);
    default:
      return api->v3.pooling_forward_primitive_desc_create(
          choice, dnnl->engine, kDnnlInference, n.pool, t->source, t->result, n.strides, n.taps,
          n.gaps, n.before, n.after, attributes);
  }
}

void* WhetDnnlChoose(const struct WhetDnnl* dnnl, const struct WhetOperation* operation,
                     const struct WhetDnnlTensors* tensors) {
  const struct WhetDnnlApi* api = &dnnl->api;
  void* attributes = NULL;
  void* choice = NULL;
  if (!tensors->source || !tensors->result || api->primitive_attr_create(&attributes) != 0) {
    return NULL;
  }
  // With its own scratch memory, code could run only on the thread that made it.
  int failure = api->primitive_attr_set_scratchpad_mode(attributes, kDnnlUserScratchpad);
  // The environment may allow it to compute in fewer bits.
  if (!failure && api->primitive_attr_set_fpmath_mode) {
    failure = api->primitive_attr_set_fpmath_mode(attributes, kDnnlStrictMath);
  }
  if (!failure && operation) {
    failure = SetPostOps(dnnl, operation, tensors->addend, attributes) ||
              (dnnl->is_v2 ? ChooseInVersion2 : ChooseInVersion3)(dnnl, operation, tensors,
                                                                  attributes, &choice);
  } else if (!failure) {
    failure = api->reorder_primitive_desc_create(&choice, tensors->source, dnnl->engine,
                                                 tensors->result, dnnl->engine, attributes);
  }
  api->primitive_attr_destroy(attributes);
  return failure ? NULL : choice;
}

void WhetDnnlFreeChoice(const struct WhetDnnl* dnnl, void* choice) {
  if (choice) dnnl->api.primitive_desc_destroy(choice);
}

// Tries the older numbering of the role. An older library takes the newer number to mean the second
// post-op, and answers with garbage if that has no operand.
int WhetDnnlAddendRole(const struct WhetDnnl* dnnl, const void* choice) {
  const int earlier = kDnnlEarlierPostOp | kDnnlSecondSource;
  const void* tensor = dnnl->api.primitive_desc_query_md(choice, kDnnlQueryArgument, earlier);
  const bool is_known = tensor && dnnl->api.memory_desc_get_size(tensor) > 0;
  return is_known ? earlier : kDnnlLaterPostOp | kDnnlSecondSource;
}
