// `whet internal-partition MODEL`, which the plug-in for ONNX Runtime asks what to take.
#include "compiler/onnx/partition/partition.h"

#include <memory>
#include <string>

#include "absl/strings/escaping.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "proto/status.h"

namespace whet {
namespace {

Json PieceJson(const partition::Piece& piece) {
  Json dims = Json::array();
  for (const auto& [name, size] : piece.typical_sizes) dims.push_back(Cat(name, "=0..@", size));
  Json size_inputs = Json::object();
  for (const auto& [name, list, position] : piece.size_inputs) {
    size_inputs[name] = Json::array({list, position});
  }
  return {{"nodes", piece.nodes},
          {"inputs", piece.inputs},
          {"outputs", piece.outputs},
          {"size_inputs", size_inputs},
          {"dimensions", piece.dimensions},
          {"dims", dims},
          {"data", piece.data},
          {"model", absl::BytesToHexString(piece.model)}};
}

Json LeftNodeJson(const partition::LeftNode& left) {
  using Cause = partition::LeftNode::Cause;
  return {{"node", left.node},
          {"name", left.name},
          {"operator", left.op},
          {"reason", left.reason},
          {"refused", left.cause != Cause::kByTheCut},
          {"lacks", left.cause == Cause::kLacking}};
}

absl::Status RunPartition(const std::string& path) {
  const absl::StatusOr<partition::Partition> found = partition::PartitionFile(path);
  if (!found.ok()) return BadInput(path, ": ", found.status().message());
  Json json = {{"pieces", Json::array()}, {"left", Json::array()}};
  for (const partition::Piece& piece : found->pieces) json["pieces"].push_back(PieceJson(piece));
  for (const partition::LeftNode& left : found->left) json["left"].push_back(LeftNodeJson(left));
  PrintJson(json);
  return absl::OkStatus();
}

}  // namespace

void AddPartitionCommand(Command whet) {
  Command command = whet.AddHidden("internal-partition");
  const auto path = std::make_shared<std::string>();
  command.Argument("MODEL", *path, "An .onnx file");
  command.OnRun([path] { return RunPartition(*path); });
}

}  // namespace whet
