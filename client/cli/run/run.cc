#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <filesystem>
#include <memory>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/run/input_sizes.h"
#include "client/cli/run/inputs.h"
#include "client/cli/run/npy.h"
#include "client/cli/run/timing.h"
#include "compiler/artifact/library.h"
#include "compiler/runtime/cpu.h"
#include "proto/status.h"

namespace whet {
namespace {

struct RunFlags {
  bool measures() const { return bench || profile; }

  std::string library;
  std::vector<std::string> inputs;
  std::vector<std::string> dims;
  std::string packed;
  std::string output_dir;
  int64_t threads = 0;
  int64_t max_turns = 0;
  bool bench = false;
  bool profile = false;
  bool json = false;
};

absl::StatusOr<Array> MapPacked(const std::string& path) {
  std::error_code error;
  const size_t bytes = std::filesystem::file_size(path, error);
  if (error) return BadInput("cannot read ", path, ": ", error.message());
  if (bytes == 0) return BadInput(path, " is empty");
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return BadInput("cannot read ", path, ": ", std::strerror(errno));
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (start == MAP_FAILED) return BadInput("cannot map ", path, ": ", std::strerror(errno));
  return Array(Type::kU8, {static_cast<int64_t>(bytes)},
               {static_cast<std::byte*>(start), [bytes](void* p) { munmap(p, bytes); }});
}

// The arrays for `tensors`, in their order. A measurement makes up those that were not given.
absl::StatusOr<std::vector<Array>> GatherTensors(const RunFlags& flags, const Library& library,
                                                 std::span<const whet_tensor_info* const> tensors,
                                                 Arrays given, const Sizes& sizes = {}) {
  if (flags.measures()) WHET_RETURN_IF_ERROR(MakeUpMissing(tensors, sizes, given));
  const bool weights = tensors.data() == library.weights().data();
  std::vector<Array> arrays;
  for (const whet_tensor_info* info : tensors) {
    const auto found = given.find(info->name);
    if (found == given.end()) {
      return BadInput(weights ? "weight '" : "input '", info->name, "' is missing; give --input ",
                      ShellQuote(Cat(info->name, "=FILE.npy")),
                      weights ? ", or all weights with --packed FILE.pack" : "");
    }
    arrays.push_back(found->second);
  }
  return arrays;
}

absl::StatusOr<Session> StartSession(const RunFlags& flags, const Library& library,
                                     const Arrays& given) {
  std::optional<Array> packed;
  if (!flags.packed.empty()) {
    for (const whet_tensor_info* weight : library.weights()) {
      if (!given.contains(weight->name)) continue;
      return BadInput("weight '", weight->name, "' is given by both --input and --packed");
    }
    WHET_ASSIGN_OR_RETURN(packed, MapPacked(flags.packed));
  } else if (library.descriptor().packed_bytes > 0) {
    WHET_ASSIGN_OR_RETURN(const std::vector<Array> weights,
                          GatherTensors(flags, library, library.weights(), given));
    WHET_ASSIGN_OR_RETURN(packed, library.Prepack(weights));
  }
  return Session::Start(library, static_cast<int>(flags.threads), packed, flags.max_turns);
}

absl::StatusOr<std::vector<Array>> RunOnce(const RunFlags& flags, const Library& library,
                                           const Arrays& given, Session& session) {
  WHET_ASSIGN_OR_RETURN(Sizes sizes, ParseSizeFlags(library, flags.dims));
  if (flags.measures()) {
    WHET_ASSIGN_OR_RETURN(sizes, SizesForInputs(library, session, sizes, given));
  }
  WHET_ASSIGN_OR_RETURN(const std::vector<Array> inputs,
                        GatherTensors(flags, library, library.inputs(), given, sizes));
  absl::StatusOr<std::vector<Array>> outputs = session.Run(inputs);
  const auto is_given = [&](const whet_tensor_info* input) { return given.contains(input->name); };
  if (outputs.ok() || std::ranges::all_of(library.inputs(), is_given)) return outputs;
  return absl::Status(outputs.status().code(),
                      Cat(outputs.status().message(), "\nThe model may need other values than ",
                          "those that were made up: give real ones with --input."));
}

// One for each output. A name is cut to the length that a file's may have, and where two then are
// the same, the later one is numbered.
std::vector<std::string> OutputFileNames(const Library& library) {
  constexpr std::string_view kExtension = ".npy";
  constexpr size_t kLongestStem = NAME_MAX - kExtension.size();
  std::vector<std::string> stems;
  for (const whet_tensor_info* output : library.outputs()) {
    std::string& stem = stems.emplace_back();
    char before = 0;
    for (const char c : std::string_view(output->name)) {
      const bool continues_character = (c & 0xc0) == 0x80 && (before & 0x80) != 0;
      before = c;
      if (continues_character) continue;
      stem += absl::ascii_isalnum(c) || c == '.' || c == '-' ? c : '_';
    }
    stem.resize(std::min(stem.size(), kLongestStem));
  }
  std::set<std::string> taken(stems.begin(), stems.end());
  std::set<std::string> seen;
  std::vector<std::string> names;
  for (const std::string& stem : stems) {
    std::string unique = stem;
    if (!seen.insert(stem).second) {
      for (int number = 2; !taken.insert(unique).second; ++number) {
        const std::string suffix = Cat("-", number);
        unique = stem.substr(0, kLongestStem - suffix.size()) + suffix;
      }
    }
    names.push_back(Cat(unique, kExtension));
  }
  return names;
}

std::string FirstValues(const Array& array) {
  constexpr int64_t kShown = 6;
  std::string text;
  for (int64_t i = 0; i < std::min(array.size(), kShown); ++i) {
    if (IsFloat(array.type())) {
      text += Cat(" ", array.GetReal(i));
    } else if (IsSigned(array.type())) {
      text += Cat(" ", array.GetInteger(i));
    } else {
      text += Cat(" ", static_cast<uint64_t>(array.GetInteger(i)));
    }
  }
  return array.size() > kShown ? text + " ..." : text;
}

absl::Status ReportOutputs(const RunFlags& flags, const Library& library,
                           const std::vector<Array>& outputs, Json& report) {
  std::error_code error;
  if (!flags.output_dir.empty()) std::filesystem::create_directories(flags.output_dir, error);
  if (error) return BadInput("cannot make the folder ", flags.output_dir, ": ", error.message());
  const std::vector<std::string> files = OutputFileNames(library);
  report["outputs"] = Json::array();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Array& output = outputs[i];
    const char* name = library.outputs()[i]->name;
    Json entry = {{"name", name}, {"type", TypeName(output.type())}, {"shape", output.shape()}};
    std::string rest = Cat(" =", FirstValues(output));
    if (!flags.output_dir.empty()) {
      const std::string path = std::filesystem::path(flags.output_dir) / files[i];
      WHET_RETURN_IF_ERROR(WriteNpy(path, output));
      entry["file"] = path;
      rest = Cat(" -> ", path);
    }
    report["outputs"].push_back(std::move(entry));
    if (flags.json) continue;
    PrintLine(Legible(name), ": ", TypeName(output.type()), "[",
              absl::StrJoin(output.shape(), ", "), "]", rest);
  }
  return absl::OkStatus();
}

absl::Status RunModel(const RunFlags& flags) {
  if (!flags.dims.empty() && !flags.measures()) {
    return BadInput("--dim sizes the inputs that --bench or --profile make up; add one of those");
  }
  WHET_ASSIGN_OR_RETURN(const Library library, Library::Open(flags.library));
  std::vector<const whet_tensor_info*> known(library.inputs().begin(), library.inputs().end());
  known.insert(known.end(), library.weights().begin(), library.weights().end());
  WHET_ASSIGN_OR_RETURN(const Arrays given, ReadNamedArrays(flags.inputs, known));
  WHET_ASSIGN_OR_RETURN(Session session, StartSession(flags, library, given));
  WHET_ASSIGN_OR_RETURN(const std::vector<Array> outputs, RunOnce(flags, library, given, session));

  const whet_descriptor& descriptor = library.descriptor();
  const int threads = std::min(
      flags.threads > 0 ? static_cast<int>(flags.threads) : descriptor.threads, WhetUsableCpus());
  Json report = {{"target", descriptor.target}, {"threads", threads}};
  WHET_RETURN_IF_ERROR(ReportOutputs(flags, library, outputs, report));
  if (flags.bench) WHET_RETURN_IF_ERROR(ReportLatency(session, threads, !flags.json, report));
  if (flags.profile) WHET_RETURN_IF_ERROR(ReportProfile(session, descriptor, !flags.json, report));
  if (flags.json) PrintJson(report);
  return absl::OkStatus();
}

}  // namespace

void AddRunCommand(Command whet) {
  Command command = whet.Add("run", "Run a compiled model on .npy files, or time it",
                             {"whet run resnet50.so --input x=image.npy --output-dir out",
                              "whet run encoder.so --packed finetuned.pack --bench --dim seq=128",
                              "whet run resnet50.so --profile"});
  const auto flags = std::make_shared<RunFlags>();
  command.Argument("LIBRARY", flags->library, "A .so from `whet compile`");
  command.RepeatedOption("--input", "NAME=FILE.npy", flags->inputs,
                         "An input, or a weight that is not baked in");
  command.Option("--packed", "FILE.pack", flags->packed, "Weights from `whet pack`");
  command.Option("--output-dir", "DIR", flags->output_dir, "Write each output there as NAME.npy");
  command.Flag("--bench", flags->bench, "Time whole runs, making up any input that is not given");
  command.Flag("--profile", flags->profile,
               "Time each workload in the run, beside its record; makes up inputs too");
  command.RepeatedOption("--dim", "NAME=N", flags->dims,
                         "The size of a dimension in inputs that are made up");
  command.IntegerOption("--threads", flags->threads, 1, 1024,
                        "Threads to run on; by default those that the model was compiled for");
  command.IntegerOption("--max-turns", flags->max_turns, 1, INT64_MAX,
                        "Fail a run whose loops take more turns (default: 10000000)");
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return RunModel(*flags); });
}

}  // namespace whet
