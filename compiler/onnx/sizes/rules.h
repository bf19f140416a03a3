// What the conditions of a model say about the dimensions of its inputs.
//
// A check with guarded reads is always right, but slows kernels and changes their keys. So a
// condition that every run meets is solved where it can be, and the model is imported again:
//
//   seq <= 512                 seq gets the range 0..512
//   2 * (height / 2) = height  the program sees the input's height as 2 * height_steps
//   total = past + seq         the program sees past + seq in place of total
//
// The inputs keep the user's symbols, and a Condition for each rule says why it is there.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/onnx/builder.h"
#include "compiler/onnx/inputs.h"
#include "compiler/onnx/sizes/size_set.h"

namespace whet::importer {

class SizeRules {
 public:
  enum class Verdict : uint8_t { kHolds, kDepends, kFails };
  // Sizes that broadcast against each other.
  using Group = std::set<Extent>;

  explicit SizeRules(const BoundInputs& inputs);

  Dimensions InputDimensions() const;
  // Adds the rules so far and the inputs to a builder that was made with those dimensions. Returns
  // the inputs as the program sees them.
  absl::StatusOr<std::vector<Tensor>> Begin(Builder& builder);
  // Whether there are new rules since Begin.
  bool learned() const { return learned_; }
  // From now on conditions only become checks.
  void StopLearning() { learning_ = false; }
  // Lowers upper ends that the user never asked for, until a tensor of `shape` is within the limit
  // on size. Returns learned().
  bool LowerCaps(const Builder& builder, const Shape& shape);
  // Completes the dimensions of a model that was imported without new rules.
  void Complete(Model& model) const;

  // Whether `slack` is 0 or more. Outside all blocks, learns what it can from that.
  Verdict Solve(Builder& builder, const Extent& slack);
  // Whether `goal` is 0 or more wherever `given` are, in runs that meet the conditions so far.
  bool Follows(const Builder& builder, const Extent& goal, std::vector<Index> given = {}) const;
  // Learns what it can from two extents being equal.
  void Equate(const Builder& builder, const Extent& a, const Extent& b);
  // The name that the user has for `extent`, if it is one symbol.
  std::optional<std::string> NameOf(const Builder& builder, const Extent& extent) const;
  // Whether the two follow from one dimension of an input, and differ only in how they round it.
  bool AreRoundings(const Builder& builder, const Extent& a, const Extent& b) const;

  // The size that `a` and `b` broadcast to, where either may be the one that is 1.
  Extent Broadcast(Builder& builder, const Extent& a, const Extent& b);
  // Whether `whole` came from Broadcast, and `part` is among the sizes that went into it.
  bool IsBroadcastOf(const Extent& whole, const Extent& part) const;

 private:
  // The reasons are the names of nodes, and are empty for what the user has asked for.
  struct Rule {
    Dimension given;
    int position = 0;  // In the order in which the inputs mention their dimensions.
    SizeSet sizes;
    std::string lowest_reason;
    std::string highest_reason;
    std::string cycle_reason;
    std::optional<Extent> tie;  // In terms of dimensions that are not tied.
    std::string tie_reason;
  };

  static Rule RuleFor(const Dimension& given, int position);
  static void AddConditions(Builder& builder, const std::string& name, const Rule& rule);
  static Extent FormOf(Builder& builder, const std::string& name, const SizeSet& sizes);

  std::optional<Extent> InInputTerms(const Builder& builder, const Extent& extent) const;
  std::optional<std::string> SoleDimension(const Extent& extent) const;
  bool MayLearn(const Builder& builder) const { return learning_ && builder.depth() == 0; }
  void Adopt(Builder& builder, const std::string& name, SizeSet sizes);
  void Tie(const Builder& builder, const Extent& difference);
  Group GroupOf(const Extent& extent) const;

  std::vector<Tensor> inputs_;
  std::map<std::string, Rule> rules_;
  // A group, and a part of it that broadcasts to the same size in every run that succeeds.
  std::map<Group, Group> smaller_groups_;
  bool learning_ = true;

  // Of the present import.
  bool learned_ = false;
  Substitution forms_;  // What the program sees in place of each dimension.
  std::map<Extent, Group> groups_;
  std::vector<Extent> facts_;  // The simple ones among the slacks that could not be solved.
};

// Makes a model from a builder, given the inputs that have been added to it.
using Translation = std::function<absl::StatusOr<Model>(Builder&, const std::vector<Tensor>&)>;

// Calls `translate` until it finds no new rule, and returns the last result.
absl::StatusOr<Model> TranslateWithRules(const BoundInputs& inputs, const Translation& translate);

}  // namespace whet::importer
