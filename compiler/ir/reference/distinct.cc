#include "compiler/ir/reference/distinct.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"

namespace whet::reference {
namespace {

constexpr int64_t kLeastPositions = 128;
// An index is evaluated at each position for every value of its other variables, up to this many.
constexpr int64_t kMostValuesPerIndex = 1024;

using Hashes = std::vector<uint64_t>;

// Of what lies at each position.
void HashPositions(const Array& array, const PositionLayout& layout, Hashes& hashes) {
  const int64_t bytes = ByteSize(array.type());
  for (const int64_t run : layout.runs) {
    const char* data = reinterpret_cast<const char*>(array.data()) + bytes * run;
    for (size_t p = 0; p < hashes.size(); ++p) {
      hashes[p] = absl::HashOf(
          hashes[p], std::string_view(data + bytes * layout.starts[p], bytes * layout.run_length));
    }
  }
}

// The axes along which both matrices of a product differ, such as the heads of an attention. The
// fast path for products needs all of their values.
std::set<Var> BatchAxes(const Stage& stage) {
  std::set<Var> batch;
  Visit(stage.body, [&](const Expr& node) {
    if (!IsSumOfProducts(node)) return;
    const std::set<Var> left = FreeVars(node->operands[0]->operands[0]);
    const std::set<Var> right = FreeVars(node->operands[0]->operands[1]);
    if (std::ranges::includes(left, right) || std::ranges::includes(right, left)) return;
    std::ranges::set_intersection(left, right, std::inserter(batch, batch.end()));
  });
  return batch;
}

// Hashes all that a stage's body sees of each position.
class Signatures {
 public:
  Signatures(const Environment& environment, std::vector<Var> axes)
      : environment_(environment), axes_(std::move(axes)), hashes_(CountPoints(axes_, {})) {}

  // Empty if they would cost too much.
  Hashes Of(const Expr& body) && {
    Visit(body, [&](const Expr& node) {
      if (node->op == Op::kRead) return AddRead(*node);
      for (const Index& index : node->indices) {
        if (!Varies(index)) continue;
        const bool is_guard = node->op == Op::kWhen;
        Add(index, [=](int64_t value) { return is_guard ? int64_t{value >= 0} : value; });
      }
    });
    return std::move(hashes_);
  }

 private:
  bool Varies(const Index& index) const {
    return std::ranges::any_of(axes_, [&](const Var& axis) { return index.Uses(axis); });
  }

  // A read that leaves its tensor is behind a guard, and what it would give does not matter.
  void AddRead(const ExprNode& read) {
    PositionDims dims;
    Index position;
    for (size_t d = 0; d < read.indices.size(); ++d) {
      dims.push_back(Varies(read.indices[d]));
      if (dims.back()) position = position * read.tensor.shape[d] + read.indices[d];
    }
    if (std::ranges::count(dims, true) == 0 || hashes_.empty()) return;
    const auto tensor = environment_.tensors.find(read.tensor.name);
    if (tensor == environment_.tensors.end() ||
        tensor->second.shape() != Evaluate(read.tensor.shape, {})) {
      return hashes_.clear();
    }
    const auto [entry, is_new] = contents_.try_emplace({read.tensor.name, dims});
    Hashes& contents = entry->second;
    if (is_new) {
      const PositionLayout layout(tensor->second.shape(), dims);
      contents.resize(layout.starts.size());
      HashPositions(tensor->second, layout, contents);
      const auto errors = environment_.errors.find(read.tensor.name);
      if (errors != environment_.errors.end()) HashPositions(errors->second, layout, contents);
    }
    Add(position, [&](int64_t p) { return p >= 0 && p < std::ssize(contents) ? contents[p] : 0; });
  }

  // `seen` turns a value of the index into what the body sees.
  template <typename Seen>
  void Add(const Index& index, const Seen& seen) {
    std::set<Var> others;
    index.CollectVars(others);
    for (const Var& axis : axes_) others.erase(axis);
    std::vector<Var> vars(others.begin(), others.end());
    const int64_t values = CountPoints(vars, {});
    if (values > kMostValuesPerIndex || hashes_.empty()) return hashes_.clear();
    vars.insert(vars.end(), axes_.begin(), axes_.end());
    const int64_t positions = std::ssize(hashes_);
    const auto add = [&](int64_t done, const Lanes& lanes, int n) {
      for (int64_t i = 0, p = done % positions; i < n; ++i, p = p + 1 < positions ? p + 1 : 0) {
        hashes_[p] = absl::HashOf(hashes_[p], seen(lanes.integers[i]));
      }
    };
    const Expr value = IndexValue(index);
    if (!Interpreter(environment_, vars, value, {}).Run(0, values * positions, add).ok()) {
      hashes_.clear();
    }
  }

  const Environment& environment_;
  const std::vector<Var> axes_;
  Hashes hashes_;
  std::map<std::pair<std::string, PositionDims>, Hashes> contents_;
};

}  // namespace

Array DistinctPositions::Expand(const Array& distinct, const std::vector<int64_t>& shape) const {
  Array whole(distinct.type(), shape);
  PositionDims first(axes.size());
  first[0] = true;
  CopyPositions(distinct, PositionLayout(distinct.shape(), first), kinds, whole,
                PositionLayout(shape, dims));
  return whole;
}

std::optional<DistinctPositions> FindDistinctPositions(const Environment& environment,
                                                       const Stage& stage, PositionDims dims) {
  if (std::ranges::count(dims, true) == 0) return std::nullopt;
  const std::set<Var> batch = BatchAxes(stage);
  std::vector<Var> positions;
  std::vector<Var> channels;
  for (size_t d = 0; d < dims.size(); ++d) {
    if (batch.contains(stage.axes[d])) dims[d] = false;
    (dims[d] ? positions : channels).push_back(stage.axes[d]);
  }
  if (CountPoints(positions, {}) < kLeastPositions || CountPoints(channels, {}) == 0) {
    return std::nullopt;
  }
  const Hashes signatures = Signatures(environment, positions).Of(stage.body);
  absl::flat_hash_map<uint64_t, int64_t> kind_of;
  std::vector<int64_t> kinds;
  std::vector<int64_t> firsts;
  for (const uint64_t signature : signatures) {
    const auto [entry, is_new] = kind_of.try_emplace(signature, firsts.size());
    if (is_new) firsts.push_back(std::ssize(kinds));
    kinds.push_back(entry->second);
  }
  if (firsts.empty() || 4 * firsts.size() > 3 * kinds.size()) return std::nullopt;

  Selection selection = {Var("kind", std::ssize(firsts))};
  for (size_t d = positions.size(); d-- > 0;) {
    const int64_t extent = CountOf(positions[d].extent(), {});
    std::vector<int64_t>& values = selection.values[positions[d]];
    for (int64_t& rest : firsts) values.push_back(std::exchange(rest, rest / extent) % extent);
  }
  channels.insert(channels.begin(), selection.axis);
  return DistinctPositions{std::move(selection), std::move(channels), std::move(dims),
                           std::move(kinds)};
}

}  // namespace whet::reference
