#include "compiler/onnx/partition/dataflow.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "compiler/onnx/file_proto.h"
#include "compiler/onnx/order.h"
#include "proto/status.h"

namespace whet::partition {
namespace {

using importer::FileInput;
using importer::FileNode;

// Older files had to list every initializer as an input.
constexpr int64_t kFirstVersionWithOverrides = 4;

void RemoveOverridableInitializers(onnx::ModelProto& model) {
  if (model.ir_version() < kFirstVersionWithOverrides) return;
  absl::flat_hash_set<std::string> inputs;
  for (const auto& input : model.graph().input()) inputs.insert(input.name());
  const auto remove = [&](auto& field, const auto& name_of) {
    const auto is_input = [&](const auto& tensor) { return inputs.contains(name_of(tensor)); };
    field.erase(std::remove_if(field.begin(), field.end(), is_input), field.end());
  };
  remove(*model.mutable_graph()->mutable_initializer(), [](const auto& t) { return t.name(); });
  remove(*model.mutable_graph()->mutable_sparse_initializer(),
         [](const auto& t) { return t.values().name(); });
}

// The only rank of its first input at which the node can run.
std::optional<size_t> RankNeeded(const FileNode& node, const importer::File& file) {
  if (!node.domain.empty()) return std::nullopt;
  if (node.op == "Gemm") return 2;
  if (node.op == "LSTM" || node.op == "GRU" || node.op == "RNN") return 3;
  if (const auto kernel = node.attributes.find("kernel_shape"); kernel != node.attributes.end()) {
    const auto* extents = std::get_if<std::vector<int64_t>>(&kernel->second);
    if (extents != nullptr && !extents->empty()) return extents->size() + 2;
  }
  if ((node.op == "Conv" || node.op == "ConvTranspose") && node.inputs.size() > 1) {
    const auto weights = file.initializers.find(node.inputs[1]);
    if (weights != file.initializers.end() && weights->second.ok()) {
      return weights->second->shape().size();
    }
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Dataflow> Dataflow::Read(const std::filesystem::path& path) {
  Dataflow flow;
  flow.path_ = path;
  WHET_ASSIGN_OR_RETURN(flow.proto_, importer::ParseFile(path));
  flow.proto_.clear_functions();
  RemoveOverridableInitializers(flow.proto_);
  onnx::ModelProto copy = flow.proto_;
  importer::ExternalData external(path);
  WHET_ASSIGN_OR_RETURN(flow.file_, importer::TakeModel(copy, external));
  WHET_ASSIGN_OR_RETURN(const auto order, importer::OrderSubgraph(flow.file_));
  for (const FileNode* node : order) {
    flow.order_.push_back(static_cast<int>(node - flow.file_.nodes.data()));
  }
  flow.IndexValues();
  flow.ImplyRanks();
  flow.FindOtherKinds();
  return flow;
}

void Dataflow::IndexValues() {
  reads_.resize(size());
  for (int position = 0; position < size(); ++position) {
    absl::flat_hash_set<std::string> seen = {""};
    for (std::string& name : importer::NamesRead(node(position))) {
      if (!seen.insert(name).second) continue;
      values_[name].readers.push_back(position);
      reads_[position].push_back(std::move(name));
    }
    for (const std::string& name : node(position).outputs) values_[name].producer = position;
  }
  const onnx::GraphProto& graph = proto_.graph();
  for (const std::string& name : file_.outputs) values_[name].output = true;
  for (int i = 0; i < graph.initializer_size(); ++i) values_[graph.initializer(i).name()].dense = i;
  for (int i = 0; i < graph.sparse_initializer_size(); ++i) {
    values_[graph.sparse_initializer(i).values().name()].sparse = i;
  }
  for (const auto* infos : {&graph.value_info(), &graph.output(), &graph.input()}) {
    for (const onnx::ValueInfoProto& info : *infos) {
      if (info.type().tensor_type().elem_type() == onnx::TensorProto::UNDEFINED) continue;
      values_[info.name()].declaration = importer::DescribeInput(info);
    }
  }
  values_.erase("");
}

// The runtime knows the element type of every tensor, but loses the rank at many operators.
void Dataflow::ImplyRanks() {
  for (const int position : order_) {
    const FileNode& reader = node(position);
    if (reader.inputs.empty() || reader.inputs[0].empty()) continue;
    std::optional<FileInput>& declaration = values_.at(reader.inputs[0]).declaration;
    if (!declaration || declaration->shape) continue;
    if (const auto rank = RankNeeded(reader, file_)) declaration->shape.emplace(*rank);
  }
}

void Dataflow::FindOtherKinds() {
  const auto is_other = [&](const std::string& value) { return MayBeOtherThanTensor(value); };
  for (const int position : order_) {
    const FileNode& maker = node(position);
    const bool hands_on = maker.op == "Identity" || maker.op == "If" || maker.op == "Loop";
    const bool may = importer::MayGiveNonTensor(maker) ||
                     (hands_on && std::ranges::any_of(reads_[position], is_other));
    for (const std::string& name : maker.outputs) {
      if (may && !name.empty() && Declaration(name) == nullptr) values_.at(name).other_kind = true;
    }
  }
}

const Dataflow::Value& Dataflow::Find(const std::string& value) const {
  static const Value kUnknown;
  const auto found = values_.find(value);
  return found == values_.end() ? kUnknown : found->second;
}

std::optional<int> Dataflow::Producer(const std::string& value) const {
  return Find(value).producer;
}

std::span<const int> Dataflow::Readers(const std::string& value) const {
  return Find(value).readers;
}

bool Dataflow::IsOutput(const std::string& value) const { return Find(value).output; }

const onnx::TensorProto* Dataflow::DenseInitializer(const std::string& value) const {
  const std::optional<int> position = Find(value).dense;
  return position ? &proto_.graph().initializer(*position) : nullptr;
}

const onnx::SparseTensorProto* Dataflow::SparseInitializer(const std::string& value) const {
  const std::optional<int> position = Find(value).sparse;
  return position ? &proto_.graph().sparse_initializer(*position) : nullptr;
}

const FileInput* Dataflow::Declaration(const std::string& value) const {
  const std::optional<FileInput>& declaration = Find(value).declaration;
  return declaration ? &*declaration : nullptr;
}

bool KeepsShape(const FileNode& node) {
  static const std::set<std::string_view> kOperators = {"Affine",
                                                        "Bernoulli",
                                                        "BitCast",
                                                        "Cast",
                                                        "CastLike",
                                                        "CumSum",
                                                        "DequantizeLinear",
                                                        "Dropout",
                                                        "Identity",
                                                        "ImageScaler",
                                                        "ParametricSoftplus",
                                                        "QuantizeLinear",
                                                        "RandomNormalLike",
                                                        "RandomUniformLike",
                                                        "RegexFullMatch",
                                                        "Scale",
                                                        "ScaledTanh",
                                                        "ai.onnx.ml.Binarizer",
                                                        "ai.onnx.ml.CategoryMapper",
                                                        "ai.onnx.ml.Imputer",
                                                        "ai.onnx.ml.LabelEncoder",
                                                        "ai.onnx.ml.Normalizer",
                                                        "ai.onnx.ml.Scaler",
                                                        "com.microsoft.Inverse",
                                                        "com.microsoft.Trilu"};
  return !node.inputs.empty() && !node.outputs.empty() &&
         kOperators.contains(importer::OperatorName(node));
}

}  // namespace whet::partition
