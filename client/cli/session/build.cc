// The commands by which a session (client/session) fills its cache. Each prints one JSON object.
#include <filesystem>
#include <iostream>
#include <limits>
#include <memory>

#include "absl/strings/strip.h"
#include "client/cli/commands.h"
#include "client/cli/flags.h"
#include "client/cli/output.h"
#include "client/cli/session/build_records.h"
#include "client/driver/load_model.h"
#include "compiler/artifact/draft_file.h"
#include "compiler/onnx/declarations.h"
#include "database/planning/stored.h"
#include "proto/status.h"

namespace whet {
namespace {

Json DeclaredValuesJson(const std::vector<importer::Declarations::Value>& values) {
  Json all = Json::array();
  for (const auto& [name, element, shape] : values) {
    Json json = {{"name", name},
                 {"type", element.empty() ? Json() : Json(Cat("tensor(", element, ")"))},
                 {"shape", shape ? Json::array() : Json()}};
    for (const auto& axis : shape.value_or(std::vector<importer::FileDimension>())) {
      json["shape"].push_back(axis.size           ? Json(*axis.size)
                              : axis.name.empty() ? Json()
                                                  : Json(axis.name));
    }
    all.push_back(std::move(json));
  }
  return all;
}

// The names, and the version of a model that has none, are ONNX Runtime's.
absl::Status PrintDeclarations(const std::string& path) {
  const absl::StatusOr<importer::Declarations> declared = importer::ReadDeclarations(path);
  WHET_RETURN_IF_ERROR(Annotate(declared.status(), path));
  Json location_bytes = Json::array();
  for (const std::string& location : declared->data_locations) {
    location_bytes.push_back(std::vector<uint8_t>(location.begin(), location.end()));
  }
  PrintJson({{"inputs", DeclaredValuesJson(declared->inputs)},
             {"outputs", DeclaredValuesJson(declared->outputs)},
             {"overridable_initializers", DeclaredValuesJson(declared->optional_inputs)},
             {"initializers", declared->initializers},
             {"data_files", declared->data_locations},
             {"data_file_bytes", location_bytes},
             {"metadata",
              {{"producer_name", declared->producer_name},
               {"graph_name", declared->graph_name},
               {"domain", declared->domain},
               {"description", declared->doc},
               {"graph_description", declared->graph_doc},
               {"version", declared->version.value_or(std::numeric_limits<int64_t>::max())},
               {"custom_metadata_map", declared->properties}}}});
  return absl::OkStatus();
}

// Standard input lists [input, axis, name or size].
absl::Status Redeclare(const std::string& path) {
  std::vector<importer::AxisDeclaration> axes;
  try {
    for (const Json& change : Json::parse(std::cin)) {
      importer::AxisDeclaration& axis = axes.emplace_back();
      axis.input = change.at(0).get<int>();
      axis.axis = change.at(1).get<int>();
      if (change.at(2).is_string()) {
        axis.dimension.name = change.at(2).get<std::string>();
      } else {
        axis.dimension.size = change.at(2).get<int64_t>();
      }
    }
  } catch (const Json::exception& error) {
    return BadInput("standard input does not list axes: ", error.what());
  }
  return importer::RedeclareAxes(path, axes);
}

absl::Status PrintRecordsDigest(const RecordFlags& flags) {
  v1::LookupRequest request;
  if (!request.ParseFromIstream(&std::cin)) return BadInput("standard input holds no request");
  WHET_ASSIGN_OR_RETURN(const StoreAnswer answer, AskStore(flags, request));
  PrintJson(AnswerJson(answer));
  return absl::OkStatus();
}

struct EntryFlags {
  PlanFlags plan;
  RecordFlags records;
  std::string folder;
  std::string name;
};

// A refusal is a result, and is cached. So it has to follow from the model and the flags alone.
absl::Status ReportRefusal(const EntryFlags& flags, const absl::Status& failure) {
  if (!absl::IsInvalidArgument(failure) && !absl::IsUnimplemented(failure) &&
      !absl::IsOutOfRange(failure)) {
    return failure;
  }
  const std::string message = Cat(failure.message());
  if (message.starts_with("cannot write ")) return absl::DataLossError(message);
  const std::string subject = Cat(flags.plan.model_path, ": ");
  PrintJson({{"refusal", std::string(absl::StripPrefix(message, subject))}});
  return absl::OkStatus();
}

// Writes model.so to the folder, and `request`, which finds its records again.
absl::Status BuildEntry(const EntryFlags& flags) {
  WHET_RETURN_IF_ERROR(ParseModelFlags(flags.plan.model).status());
  absl::StatusOr<PreparedModel> prepared = PrepareModel(flags.plan);
  if (!prepared.ok()) {
    const bool has_flags =
        !flags.plan.model.dims.empty() || flags.plan.backends != kGeneratedBackend;
    const bool flags_at_fault = has_flags && LoadModel(flags.plan.model_path, {}).ok();
    return flags_at_fault ? prepared.status() : ReportRefusal(flags, prepared.status());
  }
  const v1::LookupRequest request = RequestFor(prepared->alternatives, prepared->target);
  WHET_RETURN_IF_ERROR(WriteWholeFile(flags.folder + "/request", request.SerializeAsString()));
  WHET_ASSIGN_OR_RETURN(StoreAnswer answer, AskStore(flags.records, request));
  Json report = AnswerJson(answer);

  AdoptEarlierPlan(prepared->alternatives, prepared->target, answer.records);
  PlannedModel planned = PlanModel(*std::move(prepared), answer.records);
  report["workloads"] = planned.plan.workloads.size();
  report["tuned_workloads"] =
      std::ranges::count(planned.plan.workloads, Match::kExact, &WorkloadPlan::match);
  const absl::Status status =
      CompilePlan(planned, {.path = flags.folder + "/model.so", .name = flags.name}).status();
  if (!status.ok()) return ReportRefusal(flags, status);
  PrintJson(report);
  return absl::OkStatus();
}

void AddModelCommand(Command whet, const std::string& name,
                     absl::Status (*run)(const std::string&)) {
  Command command = whet.AddHidden(name);
  const auto path = std::make_shared<std::string>();
  command.Argument("MODEL", *path, "An .onnx file");
  command.OnRun([path, run] { return run(*path); });
}

}  // namespace

void AddBuildCommands(Command whet) {
  AddModelCommand(whet, "internal-declarations", PrintDeclarations);
  AddModelCommand(whet, "internal-redeclare", Redeclare);

  Command records = whet.AddHidden("internal-records");
  const auto record_flags = std::make_shared<RecordFlags>();
  AddRecordFlags(records, *record_flags);
  records.OnRun([record_flags] { return PrintRecordsDigest(*record_flags); });

  Command build = whet.AddHidden("internal-build");
  const auto flags = std::make_shared<EntryFlags>();
  build.Argument("MODEL", flags->plan.model_path, "An .onnx file");
  AddModelFlags(build, flags->plan);
  AddRecordFlags(build, flags->records);
  build.RequiredOption("--folder", "DIR", flags->folder, "Where to write");
  build.RequiredOption("--name", "NAME", flags->name, "What the library's symbols start with");
  build.OnRun([flags] { return BuildEntry(*flags); });
}

}  // namespace whet
