#include "compiler/schedule/target.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "compiler/runtime/cpu.h"
#include "compiler/schedule/device.h"
#include "compiler/schedule/hardware.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr int kMostThreads = 1024;
constexpr char kGpuField[] = ",gpu=";
constexpr int64_t kKiB = 1024;
constexpr int64_t kSmallestCache = 4 * kKiB;
constexpr int64_t kLargestCache = kKiB * kKiB * kKiB;

Target GenericTarget(const InstructionSet& set) {
  return {set.architecture, set.features, "", set.l1_kib * kKiB, set.l2_kib * kKiB};
}

// The best generic target within `features`, with those of its optional ones that are among them.
Target BestLevel(Architecture architecture, const std::set<std::string>& features) {
  const InstructionSet& set = InstructionSetOf({architecture, features});
  Target best = GenericTarget(set);
  for (const std::string& feature : set.optional_features) {
    if (features.contains(feature)) best.features.insert(feature);
  }
  return best;
}

#if defined(__x86_64__)
constexpr Architecture kHostArchitecture = Architecture::kX86;
#else
constexpr Architecture kHostArchitecture = Architecture::kArm;
#endif

Target DetectHost() {
  std::set<std::string> features;
  const uint64_t present = WhetCpuFeatures();
  for (int feature = 0; feature < kWhetFeatureCount; ++feature) {
    if (present >> feature & 1) features.insert(WhetFeatureName(feature));
  }
  Target host = BestLevel(kHostArchitecture, features);
  const WhetProcessor processor = WhetHostProcessor();
  const auto cache = [](int64_t bytes, int64_t otherwise) {
    return bytes > 0 ? std::clamp(bytes, kSmallestCache, kLargestCache) : otherwise;
  };
  host.cpu = processor.model;
  host.l1_bytes = cache(processor.l1_bytes, host.l1_bytes);
  host.l2_bytes = cache(processor.l2_bytes, host.l2_bytes);
  return host;
}

// A generic name with features after plus signs.
std::optional<Target> ParseFeatures(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, '+');
  const auto set = std::ranges::find(InstructionSets(), parts[0], &InstructionSet::name);
  if (set == InstructionSets().end()) return std::nullopt;
  std::set<std::string> features = set->features;
  for (size_t i = 1; i < parts.size(); ++i) {
    const char* vnni = features.contains("avx512f") ? "avx512vnni" : "avxvnni";
    features.insert(parts[i] == "vnni" ? vnni : parts[i]);
  }
  Target level = BestLevel(set->architecture, features);
  if (level.features != features) return std::nullopt;
  return level;
}

std::optional<Target> ParseFullTarget(const std::string& text) {
  std::vector<std::string> parts = absl::StrSplit(text, absl::ByAnyChar(",="));
  std::optional<Target> target = ParseFeatures(parts[0]);
  if (!target) return std::nullopt;
  if (parts.size() == 9) {
    target->cpu = parts[2];
    parts.erase(parts.begin() + 1, parts.begin() + 3);
  }
  const auto is_cache = [](int64_t bytes) {
    return bytes >= kSmallestCache && bytes <= kLargestCache;
  };
  const bool valid =
      parts.size() == 7 && absl::SimpleAtoi(parts[2], &target->l1_bytes) &&
      absl::SimpleAtoi(parts[4], &target->l2_bytes) &&
      absl::SimpleAtoi(parts[6], &target->threads) && is_cache(target->l1_bytes) &&
      is_cache(target->l2_bytes) && target->cpu.size() <= 32 &&
      target->cpu.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
  // Each target has one spelling, since records are stored under it.
  return valid && target->ToString() == text ? target : std::nullopt;
}

bool ListsSeveral(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, ',', absl::SkipWhitespace());
  const auto starts_one = [](const std::string& part) { return !absl::StrContains(part, '='); };
  return std::ranges::count_if(parts, starts_one) > 1;
}

// `field` is where the first kGpuField begins.
absl::StatusOr<Target> ParseTargetWithGpu(std::string_view text, size_t field, int threads) {
  WHET_ASSIGN_OR_RETURN(Target target, ParseTarget(text.substr(0, field), threads));
  target.gpu = text.substr(field + std::string_view(kGpuField).size());
  if (target.gpu == GpuName(target.gpu)) return target;
  return BadInput("'", target.gpu.substr(0, 200),
                  "' is not the name of a GPU; end the target in gpu=any, or in a name that `whet "
                  "status` lists, such as gpu=h100-80gb-hbm3");
}

}  // namespace

std::string Target::triple() const {
  return architecture == Architecture::kX86 ? "x86_64-unknown-linux-gnu"
                                            : "aarch64-unknown-linux-gnu";
}

int Target::vector_bytes() const { return InstructionSetOf(*this).vector_bytes; }

int Target::vector_registers() const { return InstructionSetOf(*this).vector_registers; }

std::string Target::ToString() const {
  const InstructionSet& set = InstructionSetOf(*this);
  std::string text = set.name;
  for (const std::string& feature : features) {
    if (!set.features.contains(feature)) text += Cat("+", feature);
  }
  if (!cpu.empty()) text += Cat(",cpu=", cpu);
  return Cat(text, ",l1=", l1_bytes, ",l2=", l2_bytes, ",threads=", threads,
             gpu.empty() ? "" : kGpuField, gpu);
}

Target HostTarget(int threads) {
  static const Target& detected = *new Target(DetectHost());
  Target host = detected;
  host.threads = threads;
  return host;
}

absl::StatusOr<Target> ParseTarget(std::string_view text, int threads) {
  if (const size_t field = text.find(kGpuField); field != std::string_view::npos) {
    return ParseTargetWithGpu(text, field, threads);
  }
  const std::string name(text);
  std::optional<Target> target;
  if (name.find(',') != std::string::npos) {
    target = ParseFullTarget(name);
  } else {
    target = name == "host" ? HostTarget() : ParseFeatures(name);
    if (target) target->threads = threads;
  }
  if (!target && ListsSeveral(name)) {
    return BadInput("'", text.substr(0, 200),
                    "' is a list of targets, which only `compile` and `lookup` take; run this "
                    "command once for each target");
  }
  if (!target) {
    return BadInput("unknown target '", text.substr(0, 200),
                    "'; use host, x86-64-v3 or x86-64-v4 (each also with +vnni), aarch64 (also "
                    "with +dotprod), or a target that `whet status` lists");
  }
  if (target->threads < 1 || target->threads > kMostThreads) {
    return BadInput("threads must be from 1 to ", kMostThreads, ", not ", target->threads);
  }
  return *std::move(target);
}

bool CanRun(const Target& machine, const Target& target) {
  return machine.architecture == target.architecture &&
         std::ranges::includes(machine.features, target.features);
}

}  // namespace whet
