#include "compiler/artifact/graph_hash.h"

#include <openssl/sha.h>

#include <deque>

#include "absl/container/flat_hash_map.h"
#include "compiler/graph/keys/key_version_2.h"
#include "compiler/ir/text/text.h"
#include "proto/status.h"

namespace whet {
namespace {

std::string FormOf(const Tensor& tensor) {
  std::string text = TypeName(tensor.type);
  for (const Extent& extent : tensor.shape) text += Cat(",", extent.ToString());
  return text;
}

}  // namespace

std::string Digest(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

IsolatedStage Isolate(const Stage& stage) {
  IsolatedStage isolated;
  std::vector<Operand>& operands = isolated.program.operands;
  std::map<std::string, size_t> positions;
  const Expr body = Rewrite(stage.body, [&](const Expr& expr) {
    if (expr->op != Op::kRead) return expr;
    const auto [found, is_new] = positions.emplace(expr->tensor.name, operands.size());
    if (is_new) {
      operands.push_back({{Cat("a", operands.size()), expr->tensor.type, expr->tensor.shape}});
      isolated.sources.push_back(expr->tensor.name);
    }
    return Read(operands[found->second].tensor, expr->indices);
  });
  isolated.program.stages = {{{"out", stage.tensor.type, stage.tensor.shape}, stage.axes, body}};
  isolated.program.outputs = {"out"};
  return isolated;
}

GraphIdentity IdentifyGraph(const Program& graph, const Block& flow) {
  absl::flat_hash_map<std::string, const Stage*> stages;
  absl::flat_hash_map<std::string, const Operand*> operands;
  for (const Stage& stage : graph.stages) stages[stage.tensor.name] = &stage;
  for (const Operand& operand : graph.operands) operands[operand.tensor.name] = &operand;

  // Tensors are numbered as they are met: inputs, outputs, and from there breadth first.
  std::deque<std::string> met;
  absl::flat_hash_map<std::string, size_t> numbers;
  const auto number = [&](const std::string& name) {
    const auto [found, is_new] = numbers.emplace(name, met.size());
    if (is_new) met.push_back(name);
    return found->second;
  };
  GraphIdentity identity;
  std::string text;
  size_t described = 0;
  const auto describe_all_met = [&] {
    for (; described < met.size(); ++described) {
      const std::string& name = met[described];
      if (const auto operand = operands.find(name); operand != operands.end()) {
        const bool constant = operand->second->constant;
        text += Cat("\n", constant ? "const " : "input ", FormOf(operand->second->tensor));
        if (constant) identity.places.emplace(name, identity.places.size());
        continue;
      }
      IsolatedStage isolated = Isolate(*stages.at(name));
      // So that `whet pack` still knows the libraries of the first release by their hashes.
      Expr& body = isolated.program.stages[0].body;
      body = WithVersion1Functions(body);
      text += Cat("\n", ToString(isolated.program));
      for (const std::string& source : isolated.sources) text += Cat(" ", number(source));
    }
  };

  for (const Operand& operand : graph.operands) {
    if (!operand.constant) number(operand.tensor.name);
  }
  for (const std::string& output : graph.outputs) text += Cat(" ", number(output));
  describe_all_met();
  for (const Operand& unread : graph.operands) number(unread.tensor.name);
  describe_all_met();
  text += ToString(flow, [&](const std::string& name) { return Cat(number(name)); });
  identity.hash = Digest(text);
  return identity;
}

}  // namespace whet
