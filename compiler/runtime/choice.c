#include "compiler/runtime/choice.h"

#include <string.h>

// The targets come in order of falling features, so those with equal ones are neighbours.
static const struct WhetTables* FirstThatLacksFewest(const struct WhetTables* first,
                                                     uint64_t features) {
  const struct WhetTables* best = first;
  for (const struct WhetTables* other = first; other; other = other->next) {
    if (__builtin_popcountll(other->cpu_features & ~features) <
        __builtin_popcountll(best->cpu_features & ~features)) {
      best = other;
    }
  }
  return best;
}

static bool HasEqualNext(const struct WhetTables* tables) {
  return tables->next && tables->next->cpu_features == tables->cpu_features;
}

// At least 1. Tiles for a larger cache overflow, which costs more than leaving some of it idle.
static double CacheMismatch(int64_t assumed_bytes, int64_t actual_bytes) {
  if (actual_bytes == 0) return 1;
  const double ratio = (double)assumed_bytes / (double)actual_bytes;
  return ratio > 1 ? ratio * ratio : 1 / ratio;
}

// Compared from the first number on. Lower is better.
struct Misfit {
  double by[3];
};

static struct Misfit MisfitOf(const struct WhetTables* tables, const struct WhetProcessor* host,
                              int usable_cpus) {
  const struct WhetProcessor* assumed = &tables->processor;
  const int threads = tables->descriptor.threads;
  return (struct Misfit){{strcmp(assumed->model, host->model) != 0,
                          CacheMismatch(assumed->l1_bytes, host->l1_bytes) *
                              CacheMismatch(assumed->l2_bytes, host->l2_bytes),
                          threads <= usable_cpus ? -threads : threads}};
}

static bool IsLess(struct Misfit a, struct Misfit b) {
  for (size_t i = 0; i < sizeof a.by / sizeof *a.by; ++i) {
    if (a.by[i] != b.by[i]) return a.by[i] < b.by[i];
  }
  return false;
}

const struct WhetTables* WhetChooseTarget(const struct WhetTables* first, uint64_t features,
                                          const struct WhetProcessor* host, int usable_cpus) {
  const struct WhetTables* best = FirstThatLacksFewest(first, features);
  for (const struct WhetTables* other = best; HasEqualNext(other);) {
    other = other->next;
    if (IsLess(MisfitOf(other, host, usable_cpus), MisfitOf(best, host, usable_cpus))) best = other;
  }
  return best;
}

const struct WhetTables* WhetChooseTargetHere(const struct WhetTables* first) {
  if (!first->next) return first;
  const uint64_t features = WhetCpuFeatures();
  const struct WhetTables* best = FirstThatLacksFewest(first, features);
  if (!HasEqualNext(best)) return best;
  const struct WhetProcessor host = WhetHostProcessor();
  return WhetChooseTarget(first, features, &host, WhetUsableCpus());
}
