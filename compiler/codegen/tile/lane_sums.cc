#include "compiler/codegen/tile/lane_sums.h"

#include <utility>

#include "compiler/codegen/arithmetic.h"

namespace whet {
namespace {

// Shuffles within so many lanes are cheap on every CPU, and so are those that keep them together.
constexpr int kLanesInBlock = 4;

// The even or the odd lanes of each block of one vector, and then those of a second.
std::vector<int> AlternateLanes(int lanes, int parity) {
  std::vector<int> sources;
  for (int block = 0; block < lanes; block += kLanesInBlock) {
    for (const int lane : {0, 2, lanes, lanes + 2}) sources.push_back(block + lane + parity);
  }
  return sources;
}

// The first `lanes` lanes of the even or the odd blocks.
std::vector<int> AlternateBlocks(int lanes, int parity) {
  std::vector<int> sources;
  for (int lane = 0; lane < lanes; ++lane) {
    sources.push_back(lane + (lane / kLanesInBlock + parity) * kLanesInBlock);
  }
  return sources;
}

}  // namespace

Value* ReduceLanesOfEach(Builder& b, Op op, Type type, std::vector<Value*> vectors) {
  const auto count = static_cast<int>(vectors.size());
  const auto halve = [&](Value* x, Value* y, auto sources, int lanes) {
    Value* even = b.CreateShuffleVector(x, y, sources(lanes, 0));
    return EmitBinary(b, op, type, even, b.CreateShuffleVector(x, y, sources(lanes, 1)));
  };
  for (int results = 1; results < count; results *= 2) {
    std::vector<Value*> fewer;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      fewer.push_back(halve(vectors[i], vectors[i + 1],
                            results < kLanesInBlock ? AlternateLanes : AlternateBlocks,
                            LanesOf(vectors[i])));
    }
    vectors = std::move(fewer);
  }
  Value* all = vectors[0];
  while (LanesOf(all) > count) all = halve(all, all, AlternateBlocks, LanesOf(all) / 2);
  return all;
}

}  // namespace whet
