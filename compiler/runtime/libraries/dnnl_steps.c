#include "compiler/runtime/libraries/dnnl_steps.h"

struct WhetDnnlPlace WhetDnnlReserve(struct WhetDnnlSteps* steps, size_t bytes) {
  const struct WhetDnnlPlace place = {kInScratch, steps->scratch_bytes};
  steps->scratch_bytes += WhetWholeLines(bytes);
  return place;
}

bool WhetDnnlAddArgument(struct WhetDnnlSteps* steps, int role, const void* tensor,
                         struct WhetDnnlPlace place) {
  struct WhetDnnlStep* step = &steps->list[steps->count - 1];
  void* memory = NULL;
  if (!tensor || steps->dnnl->api.memory_create(&memory, tensor, steps->dnnl->engine, NULL) != 0) {
    return false;
  }
  step->arguments[step->count] = (struct WhetDnnlArgument){role, memory};
  step->places[step->count++] = place;
  return true;
}

bool WhetDnnlAddStep(struct WhetDnnlSteps* steps, const void* choice, struct WhetDnnlPlace source,
                     struct WhetDnnlPlace result) {
  const struct WhetDnnlApi* api = &steps->dnnl->api;
  if (!steps->stream &&
      api->stream_create(&steps->stream, steps->dnnl->engine, kDnnlInOrder) != 0) {
    return false;
  }
  void* primitive = NULL;
  if (!choice || api->primitive_create(&primitive, choice) != 0) return false;
  steps->list[steps->count++].primitive = primitive;
  const void* scratchpad = api->primitive_desc_query_md(choice, kDnnlQueryScratchpad, 0);
  const size_t bytes = scratchpad ? api->memory_desc_get_size(scratchpad) : 0;
  const void* from = api->primitive_desc_query_md(choice, kDnnlQuerySource, 0);
  const void* to = api->primitive_desc_query_md(choice, kDnnlQueryResult, 0);
  return WhetDnnlAddArgument(steps, kDnnlSource, from, source) &&
         WhetDnnlAddArgument(steps, kDnnlResult, to, result) &&
         (bytes == 0 ||
          WhetDnnlAddArgument(steps, kDnnlScratchpad, scratchpad, WhetDnnlReserve(steps, bytes)));
}

bool WhetDnnlAddCopy(struct WhetDnnlSteps* steps, const void* from, struct WhetDnnlPlace source,
                     const void* to, struct WhetDnnlPlace result) {
  void* choice =
      WhetDnnlChoose(steps->dnnl, NULL, &(struct WhetDnnlTensors){.source = from, .result = to});
  const bool ok = WhetDnnlAddStep(steps, choice, source, result);
  WhetDnnlFreeChoice(steps->dnnl, choice);
  return ok;
}

bool WhetDnnlRunSteps(const struct WhetDnnlSteps* steps, char* const* bases) {
  const struct WhetDnnlApi* api = &steps->dnnl->api;
  for (const struct WhetDnnlStep* step = steps->list; step < steps->list + steps->count; ++step) {
    for (int i = 0; i < step->count; ++i) {
      char* data = bases[step->places[i].base] + step->places[i].offset;
      if (api->memory_set_data_handle(step->arguments[i].memory, data) != 0) return false;
    }
    if (api->primitive_execute(step->primitive, steps->stream, step->count, step->arguments) != 0) {
      return false;
    }
  }
  return true;
}

void WhetDnnlClearSteps(struct WhetDnnlSteps* steps) {
  const struct WhetDnnlApi* api = &steps->dnnl->api;
  for (struct WhetDnnlStep* step = steps->list; step < steps->list + steps->count; ++step) {
    for (int i = 0; i < step->count; ++i) api->memory_destroy(step->arguments[i].memory);
    api->primitive_destroy(step->primitive);
  }
  if (steps->stream) api->stream_destroy(steps->stream);
}
