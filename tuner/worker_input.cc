#include "tuner/worker_input.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/schedule.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr size_t kLongestWorkerText = 512;
constexpr size_t kMostLibraries = 16;
constexpr int kMostMeasurements = 4096;
constexpr int kMostTimes = 16'384;

// `db import` would refuse a database that held any other text.
absl::Status CheckWorkerText(const char* what, const std::string& text) {
  if (text.size() <= kLongestWorkerText && std::ranges::all_of(text, absl::ascii_isprint)) {
    return absl::OkStatus();
  }
  return BadInput(what, " may have up to ", kLongestWorkerText, " characters of printable ASCII");
}

absl::Status CheckMeasurement(const v1::Measurement& measurement) {
  if (std::max({measurement.samples_us_size(), measurement.incumbent_samples_us_size(),
                measurement.step_us_size()}) > kMostTimes) {
    return BadInput("a measurement may have up to ", kMostTimes, " times of each kind");
  }
  return CheckWorkerText("a library's version", measurement.library_version());
}

}  // namespace

absl::StatusOr<Capabilities> CapabilitiesOf(const v1::Worker& worker) {
  if (worker.name().empty()) return BadInput("a worker needs a name");
  WHET_RETURN_IF_ERROR(CheckWorkerText("a worker's name", worker.name()));
  WHET_RETURN_IF_ERROR(CheckWorkerText("a worker's target", worker.machine()));
  WHET_RETURN_IF_ERROR(CheckWorkerText("a worker's version", worker.whet_version()));
  if (worker.generator_version() != kGeneratorVersion) {
    return absl::FailedPreconditionError(
        Cat("the daemon's code generator is version ", kGeneratorVersion, " and the worker's is ",
            worker.generator_version(), ": use the same Whet for both"));
  }
  if (worker.machine() == "host") return BadInput("a worker must spell out its target");
  if (worker.libraries().size() > kMostLibraries) {
    return BadInput("a worker may have up to ", kMostLibraries, " libraries");
  }
  Capabilities capabilities;
  WHET_ASSIGN_OR_RETURN(capabilities.target, ParseTarget(worker.machine()));
  if (!worker.gpus().empty()) capabilities.target.gpu = GpuName(worker.gpus(0));
  for (const auto& [backend, version] : worker.libraries()) {
    WHET_RETURN_IF_ERROR(CheckWorkerText("a library's name", backend));
    WHET_RETURN_IF_ERROR(CheckWorkerText("a library's version", version));
    capabilities.libraries.push_back(backend);
  }
  std::ranges::sort(capabilities.libraries);
  return capabilities;
}

absl::Status CheckResults(const v1::Results& results) {
  if (results.candidates_size() > kMostMeasurements) {
    return BadInput("results may have up to ", kMostMeasurements, " candidates");
  }
  for (const v1::Measurement& candidate : results.candidates()) {
    WHET_RETURN_IF_ERROR(CheckMeasurement(candidate));
  }
  return CheckMeasurement(results.incumbent());
}

}  // namespace whet
