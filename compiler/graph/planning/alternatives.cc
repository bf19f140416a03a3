#include "compiler/graph/planning/alternatives.h"

#include <openssl/sha.h>

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "compiler/backends/backends.h"
#include "compiler/graph/planning/device_options.h"
#include "compiler/schedule/device.h"
#include "proto/status.h"

namespace whet {
namespace {

// The cost of an option when nothing was measured, in steps.
double DefaultCost(const Option& option, const Workload* workload) {
  if (option.last_resort) return 1000 + 3 * option.misplaced;
  double steps = option.kind == Option::Kind::kGathering ? 1.5 : 1;
  if (workload == nullptr) steps = 0;
  if (workload != nullptr && !workload->IsGenerated()) steps = 1.125;
  // Of two libraries, "blas" comes first by name but has no epilogues.
  if (workload != nullptr && workload->backend == "blas") steps = 1.25;
  return steps + 3 * option.misplaced;
}

absl::Status CheckBackends(const std::vector<std::string>& backends, const Target& target) {
  for (const std::string& name : backends) {
    if (name != kGeneratedBackend && std::ranges::count(LibraryBackends(), name) == 0 &&
        (!IsDeviceBackend(name) || IsCopyBackend(name))) {
      return BadInput("there is no backend '", name,
                      "': choose from llvm, dnnl and blas, and for a GPU cuda, cublas and cudnn");
    }
  }
  if (UsesDevice(backends) == !target.gpu.empty()) return absl::OkStatus();
  return BadInput(target.gpu.empty()
                      ? "a backend for a GPU needs a target that ends in gpu=NAME or gpu=any"
                      : "the target names a GPU, so add one or more of cuda, cublas and cudnn");
}

}  // namespace

bool Scope::Allows(const std::string& backend) const {
  return std::ranges::count(backends, backend) > 0;
}

std::vector<std::string> Scope::Libraries() const {
  std::vector<std::string> libraries = backends;
  std::erase(libraries, kGeneratedBackend);
  return libraries;
}

absl::StatusOr<Scope> MakeScope(std::vector<std::string> backends,
                                const std::vector<std::string>& layouts, const Target& target) {
  Scope scope{.block = std::max(8, target.vector_bytes() / 4), .threads = target.threads};
  WHET_RETURN_IF_ERROR(CheckBackends(backends, target));
  if (UsesDevice(backends)) backends.emplace_back(kCudaBackend);
  std::ranges::sort(backends);
  backends.erase(std::ranges::unique(backends).begin(), backends.end());
  if (!backends.empty()) scope.backends = std::move(backends);
  for (const std::string& name : layouts) {
    if (std::ranges::count(kLayouts, name, LayoutName) == 0) {
      return BadInput("there is no layout '", name, "': choose from last, first and blocked");
    }
  }
  std::erase_if(scope.layouts, [&](Layout layout) {
    return !layouts.empty() && std::ranges::count(layouts, LayoutName(layout)) == 0;
  });
  return scope;
}

std::string LayoutText(const Option& option) {
  if (option.from && option.to && option.from != option.to) {
    return Cat(LayoutName(*option.from), " to ", LayoutName(*option.to));
  }
  const std::optional<Layout> only = option.to ? option.to : option.from;
  return only ? LayoutName(*only) : "";
}

const Workload* Alternatives::WorkloadOf(int option) const {
  const std::optional<Step>& step = options[option].step;
  return step ? &workloads[step->workload] : nullptr;
}

Cover DefaultCover(const Alternatives& alternatives, const std::vector<bool>& refuted) {
  std::vector<double> costs;
  bool has_device = false;
  for (int i = 0; i < alternatives.options.size(); ++i) {
    const Option& option = alternatives.options[i];
    const bool failed = option.step && !refuted.empty() && refuted[option.step->workload];
    const Workload* workload = alternatives.WorkloadOf(i);
    const bool on_device = workload != nullptr && IsDeviceBackend(workload->backend);
    has_device |= on_device;
    costs.push_back(failed || on_device ? kUnavailable : DefaultCost(option, workload));
  }
  std::optional<Cover> cover = CheapestCover(alternatives.problem, costs);
  WHET_CHECK(cover.has_value(), "generated code covers every graph");
  return has_device ? PlaceOnDevice(alternatives, *cover, refuted) : *std::move(cover);
}

Partition PartitionOf(const Alternatives& alternatives, const Cover& cover) {
  Partition partition{.prepack = alternatives.prepack};
  std::map<int, int> renumbered;
  for (const int position : cover) {
    const Option& option = alternatives.options[position];
    if (option.step) {
      const auto [entry, is_new] = renumbered.try_emplace(option.step->workload, renumbered.size());
      if (is_new) partition.workloads.push_back(alternatives.workloads[entry->first]);
      partition.steps.push_back(*option.step);
      partition.steps.back().workload = entry->second;
    } else {
      const CoverProblem::Option& wiring = alternatives.problem.options[position];
      std::vector<std::string>& pieces = partition.pieces[alternatives.names[wiring.output]];
      for (const int form : wiring.inputs) pieces.push_back(alternatives.names[form]);
    }
    for (const auto& [name, part] : option.parts) {
      partition.parts.emplace(name, part);
      partition.whole_bytes.emplace(part.whole, option.whole_bytes);
    }
  }
  // If a step also copies the concatenation together, the tensor that holds the parts is renamed.
  std::map<std::string, std::string> renamed;
  for (const int position : cover) {
    const std::string& name = alternatives.names[alternatives.problem.options[position].output];
    if (!alternatives.options[position].step || !partition.whole_bytes.contains(name)) continue;
    auto whole = partition.whole_bytes.extract(name);
    whole.key() = renamed[name] = alternatives.spare_names.at(name);
    partition.whole_bytes.insert(std::move(whole));
  }
  for (auto& [name, part] : partition.parts) {
    if (const auto found = renamed.find(part.whole); found != renamed.end()) {
      part.whole = found->second;
    }
  }
  return partition;
}

std::string HexDigest(const std::string& text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString(digest);
}

std::string PlanKey(const Alternatives& alternatives) {
  if (!alternatives.mix.empty()) return alternatives.mix_plan_key;
  std::string text;
  for (const Workload& workload : alternatives.workloads) {
    text += Cat(workload.backend, "\n", workload.key);
  }
  for (const TuningPoint& point : alternatives.points) {
    text +=
        Cat(point.workload, " ", absl::StrJoin(point.sizes, ",", absl::PairFormatter("=")), ";");
  }
  for (const auto& [name, dimension] : alternatives.dimensions) {
    text += Cat(dimension.range.lowest, "..", dimension.range.highest, "@",
                absl::StrJoin(dimension.typical, ","), ";");
  }
  for (size_t i = 0; i < alternatives.options.size(); ++i) {
    const Option& option = alternatives.options[i];
    const CoverProblem::Option& wiring = alternatives.problem.options[i];
    text += Cat(option.step ? option.step->workload : -1, option.last_resort ? "!" : " ",
                wiring.output, "<", absl::StrJoin(wiring.inputs, ","), ";");
    if (option.step && option.step->turns != 1) text += Cat(option.step->turns, " turns;");
  }
  text += absl::StrJoin(alternatives.without, ",");
  const int version = alternatives.key_version;
  return Cat(version == 1 ? "" : Cat(version, ":"), HexDigest(text));
}

absl::StatusOr<Partition> PartitionGraph(const Program& graph, const Dimensions& dimensions,
                                         const PassObserver& observer) {
  WHET_ASSIGN_OR_RETURN(const Alternatives alternatives,
                        FindAlternatives(graph, dimensions, {.layouts = {}}, observer));
  return PartitionOf(alternatives, DefaultCover(alternatives));
}

}  // namespace whet
