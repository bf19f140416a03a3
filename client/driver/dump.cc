#include "client/driver/dump.h"

#include <fstream>
#include <regex>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "client/driver/files.h"
#include "client/driver/own_sizes.h"
#include "client/driver/text.h"
#include "compiler/artifact/device/device_code.h"
#include "compiler/artifact/draft_file.h"
#include "compiler/ir/names.h"
#include "compiler/ir/text/text.h"
#include "database/columns.h"
#include "proto/status.h"
#include "tuner/dashboard/loop_nest.h"

namespace whet {
namespace {

namespace fs = std::filesystem;

// The first line of plan.txt, which marks a folder as holding a dump.
constexpr char kDumpBanner[] = "# Written by whet compile --dump.";

// The files in `folder` that have the names which a dump uses.
std::vector<fs::path> DumpedFiles(const fs::path& folder) {
  const std::regex dumped(
      R"(passes/(\d+-\w+|prepack)\.whet|kernels/kernel_\d+\.(whet|loops|ll|s)|kernels/device_\d+\.(whet|ptx))");
  std::vector<fs::path> files;
  std::error_code ignored;
  if (fs::exists(folder / "plan.txt", ignored)) files.push_back(folder / "plan.txt");
  for (const fs::path part : {"passes", "kernels"}) {
    for (const fs::path& file : fs::directory_iterator(folder / part, ignored)) {
      if (std::regex_match((part / file.filename()).native(), dumped)) files.push_back(file);
    }
  }
  return files;
}

std::string StepsText(const Partition& partition) {
  std::string text;
  for (size_t i = 0; i < partition.steps.size(); ++i) {
    const Step& step = partition.steps[i];
    const Workload& workload = partition.workloads[step.workload];
    text += Cat("step ", i, ": workload ", step.workload, ", ", workload.label, "\n");
    for (const auto& [symbol, size] : step.sizes) {
      text += Cat("  ", symbol, " = ", Printable(size.ToString()), "\n");
    }
    for (const auto& [argument, tensor] : step.tensors) {
      text += Cat("  ", argument, " = ", SpellName(tensor));
      if (const auto part = partition.parts.find(tensor); part != partition.parts.end()) {
        text += Cat(", inside ", SpellName(part->second.whole), " at ", part->second.offset);
        if (const Part& rows = part->second; rows.row_stride != 0) {
          text += Cat(", in rows of ", rows.row, " with a stride of ", rows.row_stride);
        }
      }
      text += "\n";
    }
  }
  return text;
}

std::string WorkloadText(const Workload& workload, const WorkloadPlan& plan) {
  std::string text = Cat(workload.label, "\n");
  for (const absl::string_view line : absl::StrSplit(workload.key, '\n', absl::SkipEmpty())) {
    text += Cat("  | ", line, "\n");
  }
  text += Cat("  family: ", workload.family, "\n  match: ", MatchName(plan.match), "\n");
  if (!plan.weight_layout.empty()) text += Cat("  weight layout: ", plan.weight_layout, "\n");
  for (size_t i = 0; i < plan.variants.size(); ++i) {
    text += Cat("  schedule ", i, ": ", plan.variants[i].schedule.ToString(), "\n");
    for (const SymbolRanges& region : plan.variants[i].regions) {
      text += "    for";
      for (const auto& [symbol, range] : region) {
        text += Cat(" ", symbol, "=", RangeFlagText(range));
      }
      text += "\n";
    }
  }
  for (const auto& [point, variant, record] : plan.points) {
    if (point.sizes.empty() && !record) continue;
    text +=
        Cat("  ", point.sizes.empty() ? "" : Cat("at ", SizesText(point.sizes), ": "), "schedule ",
            variant,
            record ? Cat(" took ", FormatMicroseconds(record->cost_us), " in trial ", record->trial)
                   : " is not measured",
            "\n");
  }
  return text;
}

absl::Status WriteDeviceKernels(const Routine& routine, const fs::path& folder) {
  int number = 0;
  for (const Routine::Kernel& kernel : routine.kernels) {
    if (kernel.code->device == nullptr || kernel.code->device->ptx.empty()) continue;
    const std::string stem = folder / Cat("kernels/device_", number++);
    WHET_RETURN_IF_ERROR(WriteWholeFile(stem + ".whet", ToString(kernel.program)));
    WHET_RETURN_IF_ERROR(WriteWholeFile(
        stem + ".ptx", Cat("// Of workload ", kernel.workload, ": ", kernel.schedule.ToString(),
                           "\n", kernel.code->device->ptx)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Dump> Dump::Start(const std::string& folder, const std::string& model_path) {
  Dump dump(folder);
  const std::vector<fs::path> earlier = DumpedFiles(folder);
  std::string first_line;
  std::getline(std::ifstream(dump.folder_ / "plan.txt"), first_line);
  for (const fs::path& file : earlier) {
    if (first_line != kDumpBanner || IsSameFile(file, model_path)) {
      return BadInput("--dump would replace ", file.native(), ": choose another folder");
    }
  }
  std::error_code error;
  for (const char* part : {"passes", "kernels"}) {
    if (!error) fs::create_directories(dump.folder_ / part, error);
  }
  for (const fs::path& file : earlier) {
    if (!error) fs::remove(file, error);
  }
  if (error) return BadInput("--dump cannot use the folder ", folder, ": ", error.message());
  WHET_RETURN_IF_ERROR(WriteWholeFile(dump.folder_ / "plan.txt", Cat(kDumpBanner, "\n")));
  return dump;
}

void Dump::WriteGraph(std::string_view pass, const Program& graph) {
  const std::string name = absl::StrFormat("%02d-%s.whet", graphs_++, std::string(pass));
  status_.Update(WriteWholeFile(folder_ / "passes" / name, ToString(graph)));
}

absl::Status Dump::WritePlan(const Partition& partition, const Plan& plan,
                             const Target& target) const {
  WHET_RETURN_IF_ERROR(status_);
  WHET_RETURN_IF_ERROR(
      WriteWholeFile(folder_ / "passes/prepack.whet", ToString(partition.prepack)));
  std::string text =
      Cat(kDumpBanner, "\ntarget: ", target.ToString(), "\n\n", StepsText(partition));
  for (size_t i = 0; i < partition.workloads.size(); ++i) {
    text += Cat("\nworkload ", i, ": ", WorkloadText(partition.workloads[i], plan.workloads[i]));
  }
  return WriteWholeFile(folder_ / "plan.txt", text);
}

absl::Status Dump::WriteKernels(const Executable& executable) const {
  std::vector<const Routine::Kernel*> kernels;
  for (const Routine::Kernel& kernel : executable.run.kernels) {
    if (kernel.schedule.IsGenerated()) kernels.push_back(&kernel);
  }
  const auto write = [&](const Routine::Kernel& kernel, const std::string& stem) -> absl::Status {
    WHET_ASSIGN_OR_RETURN(const std::string loops,
                          LoopNestText(kernel.program, kernel.schedule, executable.target));
    WHET_ASSIGN_OR_RETURN(const KernelListing listing,
                          ListKernel(kernel.program, kernel.schedule, executable.target,
                                     kernel.symbol, kernel.row_strides));
    const std::string heading = Cat("# ", kernel.symbol, ", of workload ", kernel.workload, "\n# ",
                                    kernel.schedule.ToString(), "\n");
    WHET_RETURN_IF_ERROR(WriteWholeFile(stem + ".whet", ToString(kernel.program)));
    WHET_RETURN_IF_ERROR(WriteWholeFile(stem + ".loops", heading + loops));
    WHET_RETURN_IF_ERROR(WriteWholeFile(stem + ".ll", listing.llvm_ir));
    return WriteWholeFile(stem + ".s", listing.assembly);
  };
  std::vector<absl::Status> results(kernels.size());
  BuildInParallel(kernels.size(), 0, [&](size_t i) {
    results[i] = write(*kernels[i], folder_ / Cat("kernels/kernel_", i));
  });
  for (const absl::Status& result : results) WHET_RETURN_IF_ERROR(result);
  return WriteDeviceKernels(executable.run, folder_);
}

}  // namespace whet
