#include "compiler/codegen/attention/few_queries.h"

#include <algorithm>
#include <vector>

#include "compiler/codegen/tile/lane_sums.h"

namespace whet {

void MultiplyKeysInPlace(const AttentionBlock& block, const Index& panel) {
  Builder& b = block.builder();
  const Attention& parts = block.parts();
  const int lanes = block.tiling().lanes;
  ElementEmitter emitter = block.EmitterFor(parts.keys);
  const auto multiply = [&](const Index& vector, const Index& row) {
    const Index first = panel * block.tiling().panel_keys() + vector * lanes;
    VectorSums sums(block, lanes);
    block.ForVectors(parts.feature.extent(), [&](const Index& start, int64_t count) {
      Value* query = block.LoadVector(block.Address(block.layout().queries, row, start));
      for (int i = 0; i < lanes; ++i) {
        emitter.Bind(parts.key, Min(first + i, block.key_count() - 1));
        sums.Add(i, query, block.EmitVector(emitter, parts.keys, parts.feature, start, count));
      }
    });
    block.Store(block.ScoreAddress(panel, row, vector),
                ReduceLanesOfEach(b, Op::kAdd, Type::kF32, sums.Values()));
  };
  block.For(0, block.tiling().vectors, block.tiling().vectors, [&](const Index& vector) {
    block.For(0, lanes, lanes, [&](const Index& lane) {
      block.PrefetchAfter(emitter, parts.keys, parts.feature,
                          panel * block.tiling().panel_keys() + vector * lanes + lane);
    });
    block.ForQueries([&](const Index& row) { multiply(vector, row); });
  });
}

void AddValuesInPlace(const AttentionBlock& block, const Index& first, const Index& count) {
  constexpr int64_t kVectorsTogether = 8;
  Builder& b = block.builder();
  const Attention& parts = block.parts();
  const int lanes = block.tiling().lanes;
  ElementEmitter emitter = block.EmitterFor(parts.values);
  const auto add = [&](const Index& row, const Index& start, int64_t elements) {
    const auto vectors = static_cast<int>((elements + lanes - 1) / lanes);
    VectorSums sums(block, vectors);
    block.For(0, count, block.key_count(), [&](const Index& key) {
      Value* weight = block.LoadScalar(block.Address(block.layout().weights, row, key));
      block.PrefetchAfter(emitter, parts.values, block.value_axis(), first + key);
      emitter.Bind(parts.key, first + key);
      for (int i = 0; i < vectors; ++i) {
        sums.Add(i, b.Broadcast(weight, lanes),
                 block.EmitVector(emitter, parts.values, block.value_axis(), start + i * lanes,
                                  std::min<int64_t>(lanes, elements - i * lanes)));
      }
    });
    Index column = start;
    for (Value* sum : sums.Values()) {
      block.AddTo(block.Address(block.layout().sums, row, column), sum);
      column = column + lanes;
    }
  };
  const int64_t width = block.value_axis().extent().constant_term();
  const int64_t part = kVectorsTogether * lanes;
  block.ForQueries([&](const Index& row) {
    block.For(0, width / part, width / part, [&](const Index& i) { add(row, i * part, part); });
    if (width % part > 0) add(row, width / part * part, width % part);
  });
}

}  // namespace whet
