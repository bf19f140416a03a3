#include "compiler/onnx/partition/verdicts.h"

#include <algorithm>
#include <set>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "compiler/onnx/order.h"
#include "compiler/onnx/partition/boundary.h"
#include "proto/status.h"

namespace whet::partition {
namespace {

using importer::FileNode;
using Cause = LeftNode::Cause;

// What Whet lacks of the node itself, whatever its shapes are.
std::optional<std::string> Lack(const Dataflow& flow, const FileNode& node) {
  if (!importer::IsSupported(node)) return "Whet lacks this operator";
  for (const auto* values : {&node.inputs, &node.outputs}) {
    for (const std::string& value : *values) {
      const importer::FileInput* declared = flow.Declaration(value);
      if (declared == nullptr || declared->type.ok()) continue;
      const absl::string_view message = declared->type.status().message();
      return std::string(message.substr(0, message.find(';')));
    }
  }
  return std::nullopt;
}

// Whether the ranks of the node's results are the same whatever those of its inputs are.
bool SettlesRanks(const FileNode& node) {
  static const std::set<std::string_view> kOperators = {"Conv", "Flatten", "Gemm",  "GRU",
                                                        "LSTM", "RNN",     "Shape", "Size"};
  return kOperators.contains(node.op);
}

}  // namespace

Verdicts::Verdicts(const Dataflow& flow)
    : flow_(flow),
      verdicts_(flow.size(), Verdict{Cause::kByTheCut, "no output depends on it"}),
      ranks_vary_(flow.size()) {
  for (const int node : flow.order()) verdicts_[node].reset();
  for (const int node : flow.order()) {
    if (const auto lack = Lack(flow, flow.node(node))) {
      verdicts_[node].reset();
      Leave(node, Cause::kLacking, *lack);
    }
  }
}

void Verdicts::Leave(int node, Cause cause, const absl::Status& status) {
  Leave(node, cause, std::string(status.message()));
}

void Verdicts::Leave(int node, Cause cause, const std::string& reason) {
  if (verdicts_[node]) return;
  verdicts_[node] = {cause, reason};
  std::vector<int> pending = {node};
  const auto join = [&](int other) {
    if (verdicts_[other]) return;
    verdicts_[other] = {Cause::kByTheCut, "it shares a sequence with a node that stays behind"};
    pending.push_back(other);
  };
  while (!pending.empty()) {
    const int next = pending.back();
    pending.pop_back();
    for (const std::string& value : flow_.Reads(next)) {
      if (flow_.MayBeOtherThanTensor(value)) join(flow_.Producer(value).value_or(next));
    }
    for (const std::string& value : flow_.node(next).outputs) {
      if (flow_.MayBeOtherThanTensor(value)) std::ranges::for_each(flow_.Readers(value), join);
    }
  }
}

void Verdicts::LeaveReaders(std::span<const std::string> values, std::span<const int> nodes) {
  const absl::flat_hash_set<std::string> unknown(values.begin(), values.end());
  for (const int node : nodes) {
    for (const std::string& value : flow_.Reads(node)) {
      if (unknown.contains(value)) LeaveForLackOfRank(node, value);
    }
  }
}

void Verdicts::LeaveForLackOfRank(int node, const std::string& value) {
  Leave(node, Cause::kByTheCut,
        Cat(importer::Quoted(value), " is not known to be a tensor of one rank"));
}

std::vector<bool> Verdicts::Takeable() {
  absl::flat_hash_set<std::string> ranked = {""};
  absl::flat_hash_set<std::string> varying;
  for (const importer::FileInput& input : flow_.file().inputs) {
    if (IsDeclaredWithRank(flow_, input.name)) ranked.insert(input.name);
  }
  for (const int position : flow_.order()) {
    const FileNode& node = flow_.node(position);
    bool varies = ranks_vary_[position];
    for (const std::string& value : flow_.Reads(position)) {
      if (ranked.contains(value) || flow_.IsInitializer(value)) continue;
      LeaveForLackOfRank(position, value);
      const bool is_reshaped = node.op == "Reshape" && value == node.inputs[0];
      varies |= varying.contains(value) && !is_reshaped && !SettlesRanks(node);
    }
    for (const std::string& value : node.outputs) {
      const importer::FileInput* declared = flow_.Declaration(value);
      const bool is_like_input = KeepsShape(node) && value == node.outputs[0] &&
                                 ranked.contains(node.inputs[0]) && declared != nullptr &&
                                 declared->type.ok();
      if (varies) {
        varying.insert(value);
      } else if (!verdicts_[position] || is_like_input || IsDeclaredWithRank(flow_, value)) {
        ranked.insert(value);
      }
    }
  }
  std::vector<bool> takeable;
  for (const std::optional<Verdict>& verdict : verdicts_) takeable.push_back(!verdict);
  return takeable;
}

LeftNode Verdicts::Describe(int node) const {
  const FileNode& description = flow_.node(node);
  Verdict verdict = verdicts_[node].value_or(
      Verdict{Cause::kByTheCut, "it has too little work around it to pay for a cut"});
  importer::VisitNodes(description, [&](const FileNode& inner) {
    if (importer::IsSupported(inner) || verdict.cause == Cause::kLacking) return;
    verdict = {Cause::kLacking, Cat("Whet lacks ", importer::OperatorName(inner))};
  });
  return {node, importer::NameOfNode(description), importer::OperatorName(description),
          verdict.cause, verdict.reason};
}

}  // namespace whet::partition
