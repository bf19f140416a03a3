#include "compiler/graph/planning/device_options.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "compiler/backends/backends.h"
#include "compiler/graph/keys/canonical.h"
#include "compiler/ir/text/text.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/ir_queries.h"
#include "proto/status.h"

namespace whet {
namespace {

class DeviceOptionFinder {
 public:
  DeviceOptionFinder(const Scope& scope, const SymbolRanges& ranges, FreshNames& names,
                     Alternatives& alternatives)
      : scope_(scope),
        ranges_(ranges),
        names_(names),
        result_(alternatives),
        problem_(alternatives.problem) {}

  void AddTwins(int position) {
    const Option option = result_.options[position];
    const CoverProblem::Option wiring = problem_.options[position];
    const Workload host = *result_.WorkloadOf(position);
    for (const std::string& backend : scope_.backends) {
      if (!IsDeviceBackend(backend) || !Takes(backend, host, *option.step)) continue;
      AddTwin(option, wiring, host, backend);
    }
    // A copy's result cannot be converted again, so at the model's ends a copy may do both.
    if (option.kind != Option::Kind::kConversion) return;
    if (problem_.forms[wiring.inputs[0]].given) AddTwin(option, wiring, host, kUploadBackend);
    if (std::ranges::count(problem_.wanted, wiring.output) > 0) {
      AddTwin(option, wiring, host, kDownloadBackend);
    }
  }

  void AddCopies() {
    for (const auto& [host, twin] : twins_) {
      AddCopy(kUploadBackend, host, twin.form, twin);
      if (!problem_.forms[host].given) AddCopy(kDownloadBackend, twin.form, host, twin);
    }
  }

 private:
  // A form on the device.
  struct Twin {
    int form = 0;
    Type type = Type::kF32;
    Extent elements;
  };

  bool Takes(const std::string& backend, const Workload& host, const Step& step) {
    const auto [matches, is_new] = matches_.try_emplace({step.workload, backend});
    if (is_new) matches->second = !LibrarySchedules(host.program, backend).empty();
    if (!matches->second || backend == kCudaBackend) return matches->second;
    // A library may multiply where the workload divides.
    const bool exact = std::ranges::includes(host.without, InexactImplementations());
    return (!exact || HasProducts(host.program)) &&
           !HasSumTooLongForLibraries(BindSymbols(host.program, step.sizes), ranges_);
  }

  // Makes `step` use the device's form in place of the host's, and returns that.
  int MoveToDevice(int form, const Program& workload, Step& step) {
    const auto [entry, is_new] = twins_.try_emplace(form);
    Twin& twin = entry->second;
    if (is_new) {
      twin.form = static_cast<int>(problem_.forms.size());
      problem_.forms.push_back({problem_.forms[form].tensor});
      result_.names.push_back(names_.Next(Cat(result_.names[form], "_gpu")));
    }
    for (auto& [own_name, name] : step.tensors) {
      if (name != result_.names[form]) continue;
      name = result_.names[twin.form];
      const Operand* operand = workload.FindOperand(own_name);
      const Tensor& own =
          operand != nullptr ? operand->tensor : workload.FindStage(own_name)->tensor;
      twin.type = own.type;
      twin.elements = Substitute(ElementCount(own.shape), {.symbols = step.sizes});
    }
    return twin.form;
  }

  // An input that the canonical workload does not read is left out.
  std::vector<int> InputsOf(const CoverProblem::Option& wiring, const Step& step) const {
    std::vector<int> inputs = wiring.inputs;
    std::erase_if(inputs, [&](int form) {
      return std::ranges::none_of(
          step.tensors, [&](const auto& tensor) { return tensor.second == result_.names[form]; });
    });
    return inputs;
  }

  void AddTwin(Option option, CoverProblem::Option wiring, Workload workload,
               const std::string& backend) {
    Step& step = *option.step;
    wiring.inputs = InputsOf(wiring, step);
    if (backend != kUploadBackend) {
      for (int& input : wiring.inputs) input = MoveToDevice(input, workload.program, step);
    }
    if (backend != kDownloadBackend) {
      wiring.output = MoveToDevice(wiring.output, workload.program, step);
    }
    if (IsCopyBackend(backend)) {
      workload.label = Cat(backend, " and ", workload.label);
      option.group = -1;
    }
    workload.backend = backend;
    workload.without.clear();
    Add(std::move(option), std::move(wiring), std::move(workload));
  }

  void AddCopy(const std::string& backend, int from, int to, const Twin& twin) {
    const Tensor source{result_.names[from], twin.type, {twin.elements}};
    const auto element = [&](const std::vector<Index>& at) { return Read(source, at); };
    const Stage stage = MakeStage(result_.names[to], source.shape, element);
    const CanonicalForm form = Canonicalize({{{source}}, {stage}, {stage.tensor.name}}, ranges_);
    const auto [computation, label, sizes, family, kind] = DescribeWorkload(form.program);
    Add({.kind = Option::Kind::kConversion, .step = Step{0, form.tensors, form.sizes}},
        {to, {from}},
        {.program = form.program,
         .key = ToString(form.program),
         .family = family,
         .label = Cat(backend, " ", sizes),
         .backend = backend,
         .computation = computation});
  }

  void Add(Option option, CoverProblem::Option wiring, Workload workload) {
    const auto [entry, is_new] =
        workloads_.try_emplace({workload.key, workload.backend}, result_.workloads.size());
    if (is_new) result_.workloads.push_back(std::move(workload));
    option.step->workload = entry->second;
    result_.options.push_back(std::move(option));
    problem_.options.push_back(std::move(wiring));
  }

  const Scope& scope_;
  const SymbolRanges& ranges_;
  FreshNames& names_;
  Alternatives& result_;
  CoverProblem& problem_;
  std::map<int, Twin> twins_;                            // By the host's form.
  std::map<std::pair<int, std::string>, bool> matches_;  // By the host's workload, and a backend.
  absl::flat_hash_map<std::pair<std::string, std::string>, int> workloads_;
};

}  // namespace

bool HasProducts(const Program& workload) {
  return std::ranges::any_of(workload.stages, [](const Stage& stage) {
    // The squares in a variance are not a product that a library is fast at.
    return AnyNode(stage.body, [](const Expr& node) {
      if (!IsSumOfProducts(node)) return false;
      const std::vector<Expr>& factors = node->operands[0]->operands;
      return factors[0].get() != factors[1].get();
    });
  });
}

bool UsesDevice(std::span<const std::string> backends) {
  return std::ranges::any_of(backends, IsDeviceBackend);
}

void AddDeviceOptions(const Scope& scope, const SymbolRanges& ranges,
                      const std::vector<bool>& blocked, FreshNames& names,
                      Alternatives& alternatives) {
  const int host_options = static_cast<int>(alternatives.options.size());
  DeviceOptionFinder finder(scope, ranges, names, alternatives);
  for (int i = 0; i < host_options; ++i) {
    const CoverProblem::Option& wiring = alternatives.problem.options[i];
    const Workload* workload = alternatives.WorkloadOf(i);
    if (workload == nullptr || !workload->IsGenerated() || blocked[wiring.output] ||
        std::ranges::any_of(wiring.inputs, [&](int form) { return blocked[form]; })) {
      continue;
    }
    finder.AddTwins(i);
  }
  finder.AddCopies();
  if (!std::ranges::all_of(scope.backends, IsDeviceBackend)) return;
  for (int i = 0; i < host_options; ++i) alternatives.options[i].last_resort = true;
}

}  // namespace whet
