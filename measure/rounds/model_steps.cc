#include "measure/rounds/model_steps.h"

#include <cmath>
#include <utility>

#include "compiler/graph/planning/turns.h"
#include "compiler/ir/text/text.h"
#include "measure/harness/harness.h"
#include "measure/harness/host_memory.h"
#include "proto/status.h"

namespace whet {
namespace {

using Role = ModelTensor::Role;

constexpr int kMostModels = 16;
constexpr int kMostModelSteps = 10'000;

absl::Status CheckSameKind(const std::string& name, const ModelTensor& a, const ModelTensor& b) {
  if (a.type == b.type && a.elements == b.elements) return absl::OkStatus();
  return BadInput("'", name, "' is used with two types or sizes");
}

absl::Status WrittenConstant(const std::string& name) {
  return BadInput("the constant '", name, "' is written by a step");
}

bool FitsIn(const ModelTensor& whole, const Part& part, int64_t elements) {
  const int64_t room = whole.elements;
  if (part.offset < 0 || part.offset > room) return false;
  if (part.row == 0 && part.row_stride == 0) return elements <= room - part.offset;
  if (part.row < 1 || part.row_stride < part.row || elements % part.row != 0) return false;
  const int64_t slack = room - part.offset - part.row;
  return elements == 0 || (slack >= 0 && elements / part.row - 1 <= slack / part.row_stride);
}

class ModelReader {
 public:
  ModelReader(const v1::ModelRound& round, const Target& target) : round_(round), target_(target) {}

  absl::StatusOr<ModelSteps> Read(const v1::ModelRound::Model& sent) {
    if (sent.steps().empty() || sent.steps_size() > kMostModelSteps) {
      return BadInput("a model must have 1 to ", kMostModelSteps, " steps");
    }
    ModelSteps model;
    positions_.clear();
    for (const v1::ModelRound::Step& step : sent.steps()) {
      WHET_RETURN_IF_ERROR(Annotate(AddStep(step, model), Cat("step ", model.steps.size())));
    }
    for (const auto& [name, part] : sent.parts()) {
      if (!model.tensors.contains(name)) continue;
      WHET_RETURN_IF_ERROR(
          AddPart(name, {part.whole(), part.offset(), part.row(), part.row_stride()}, sent, model));
    }
    for (const std::string& name : round_.outputs()) {
      const auto output = model.tensors.find(name);
      if (output == model.tensors.end() || output->second.given() ||
          model.partition.parts.contains(name)) {
        return BadInput("no step writes the output '", name, "'");
      }
      output->second.role = Role::kOutput;
    }
    for (const auto& [name, tensor] : model.tensors) {
      if (tensor.role == Role::kTemporary) continue;
      WHET_RETURN_IF_ERROR(
          CheckSameKind(name, tensor, common_.emplace(name, tensor).first->second));
    }
    return model;
  }

 private:
  absl::StatusOr<std::shared_ptr<const SizedWorkload>> WorkloadOf(
      const v1::ModelRound::Step& step) {
    if (step.workload() < 0 || step.workload() >= round_.workloads_size()) {
      return BadInput("there is no workload ", step.workload());
    }
    const Sizes sizes(step.sizes().begin(), step.sizes().end());
    std::shared_ptr<const SizedWorkload>& known = workloads_[{step.workload(), sizes}];
    if (known == nullptr) {
      const std::string& text = round_.workloads(step.workload());
      WHET_ASSIGN_OR_RETURN(const Program program, ParseProgram(text));
      WHET_RETURN_IF_ERROR(CheckSizes(program, sizes));
      known = std::make_shared<SizedWorkload>(SizedWorkload{
          text, program, sizes, Specialize(program, sizes), Space(program, sizes, target_)});
    }
    return known;
  }

  absl::Status AddStep(const v1::ModelRound::Step& sent, ModelSteps& model) {
    const double turns = sent.turns() == 0 ? 1 : sent.turns();
    if (std::isnan(turns) || turns < 1 || turns > kMostTurns) {
      return BadInput("a step must have 1 to ", kMostTurns, " turns");
    }
    ModelStep step = {.schedule = sent.schedule()};
    WHET_ASSIGN_OR_RETURN(step.workload, WorkloadOf(sent));
    const auto use = [&](const Tensor& own, Role role) {
      const auto mapped = sent.tensors().find(own.name);
      if (mapped == sent.tensors().end()) return BadInput("'", own.name, "' has no tensor");
      const std::string& name = step.tensors[own.name] = mapped->second;
      const ModelTensor tensor = {own.type, ElementCount(own.shape).Evaluate({}), role};
      if (tensor.bytes() > UsableMemoryBytes()) return BadInput("'", name, "' is too large");
      const auto [known, is_new] = model.tensors.emplace(name, tensor);
      if (!is_new && !tensor.given()) return BadInput("'", name, "' is written after its use");
      if (role == Role::kConstant && !known->second.given()) return WrittenConstant(name);
      if (role == Role::kConstant) known->second.role = role;
      return CheckSameKind(name, tensor, known->second);
    };
    const Program& sized = step.workload->sized;
    for (const Operand& operand : sized.operands) {
      WHET_RETURN_IF_ERROR(use(operand.tensor, operand.constant ? Role::kConstant : Role::kInput));
    }
    for (const std::string& output : sized.outputs) {
      WHET_RETURN_IF_ERROR(use(sized.FindStage(output)->tensor, Role::kTemporary));
    }
    const auto [position, is_new] =
        positions_.try_emplace({sent.workload(), step.schedule}, positions_.size());
    if (is_new) {
      model.first_steps.push_back(model.steps.size());
      model.partition.workloads.push_back(
          {.program = step.workload->program, .label = Cat("workload ", sent.workload())});
      // A schedule that is not valid fails only its own model, when that is built.
      model.plan.workloads.push_back(
          {.variants = {{ParseSchedule(step.schedule).value_or(Schedule())}}});
    }
    const Sizes& sizes = step.workload->sizes;
    model.partition.steps.push_back(
        {position->second, step.tensors, {sizes.begin(), sizes.end()}, turns});
    model.steps.push_back(std::move(step));
    return absl::OkStatus();
  }

  static absl::Status AddPart(const std::string& name, const Part& part,
                              const v1::ModelRound::Model& sent, ModelSteps& model) {
    ModelTensor& tensor = model.tensors.at(name);
    const auto bytes = sent.whole_bytes().find(part.whole);
    if (bytes == sent.whole_bytes().end() || bytes->second < 0 ||
        bytes->second > UsableMemoryBytes() || sent.parts().count(part.whole) > 0) {
      return BadInput("the whole of '", name, "' has no valid size, or is itself a part");
    }
    const ModelTensor whole = {tensor.type, bytes->second / ByteSize(tensor.type),
                               Role::kTemporary};
    if (!FitsIn(whole, part, tensor.elements)) {
      return BadInput("'", name, "' does not fit in '", part.whole, "'");
    }
    ModelTensor& known = model.tensors.emplace(part.whole, whole).first->second;
    if (tensor.role == Role::kConstant) return WrittenConstant(name);
    if (known.role == Role::kConstant) return WrittenConstant(part.whole);
    known.role = tensor.role = Role::kTemporary;
    model.partition.parts[name] = part;
    model.partition.whole_bytes[part.whole] = bytes->second;
    return CheckSameKind(part.whole, whole, known);
  }

  const v1::ModelRound& round_;
  const Target& target_;
  std::map<std::pair<int, Sizes>, std::shared_ptr<const SizedWorkload>> workloads_;
  // Positions in the partition that is being read, by the workload as sent and its schedule.
  std::map<std::pair<int, std::string>, int> positions_;
  std::map<std::string, ModelTensor> common_;  // The given tensors and outputs of all models.
};

}  // namespace

absl::StatusOr<std::vector<ModelSteps>> ReadModels(const v1::ModelRound& round,
                                                   const Target& target) {
  if (round.models().empty() || round.models_size() > kMostModels) {
    return BadInput("a round must have 1 to ", kMostModels, " models");
  }
  ModelReader reader(round, target);
  std::vector<ModelSteps> models;
  for (const v1::ModelRound::Model& sent : round.models()) {
    absl::StatusOr<ModelSteps> model = reader.Read(sent);
    WHET_RETURN_IF_ERROR(Annotate(model.status(), Cat("model ", models.size())));
    models.push_back(*std::move(model));
  }
  return models;
}

}  // namespace whet
