#include <filesystem>
#include <memory>

#include "client/cli/commands.h"
#include "client/cli/db/admin.h"
#include "client/cli/db/cut.h"
#include "client/cli/db/snapshot_file.h"
#include "client/cli/flags.h"
#include "client/cli/interrupt.h"
#include "client/cli/output.h"
#include "client/driver/files.h"
#include "compiler/graph/keys/key_history.h"
#include "database/ancestry.h"
#include "database/reader.h"
#include "proto/status.h"

namespace whet {
namespace {

struct ExportFlags {
  std::string output;
  std::vector<std::string> models;
  PlanFlags plan = {{.target = "", .backends = ""}};  // Empty if not given.
  bool json = false;
};

struct SnapshotContents {
  int64_t records = 0;
  int64_t plans = 0;
  int64_t bytes = 0;
  std::vector<std::string> untuned;  // Of the models, those that have no record of their own.
};

absl::StatusOr<Cut> ChooseCut(const ExportFlags& flags) {
  const PlanFlags& plan = flags.plan;
  if (!flags.models.empty()) return CutForModels(flags.models, plan);
  if (plan.target.empty() && plan.threads == 0 && plan.backends.empty() &&
      plan.model.dims.empty() && plan.model.shapes.empty() && plan.model.outputs.empty()) {
    return Cut();
  }
  return BadInput(
      "without --model the whole database is exported, so flags for shapes, targets and backends "
      "mean nothing");
}

absl::StatusOr<bool> HasAnyOf(Sqlite& snapshot, const std::vector<std::string>& keys) {
  Ancestry ancestry(snapshot, StemOfKey);
  for (const std::string& key : keys) {
    WHET_ASSIGN_OR_RETURN(const auto workloads, ancestry.WorkloadsFor(key, kKeyVersion));
    if (!workloads.empty()) return true;
  }
  return false;
}

absl::StatusOr<SnapshotContents> InspectSnapshot(const std::string& path, const ExportFlags& flags,
                                                 const Cut& cut) {
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<Sqlite> snapshot, OpenExisting(path));
  std::error_code ignored;
  SnapshotContents contents{.bytes =
                                static_cast<int64_t>(std::filesystem::file_size(path, ignored))};
  WHET_ASSIGN_OR_RETURN(contents.records, snapshot->Integer("SELECT count(*) FROM records"));
  WHET_ASSIGN_OR_RETURN(contents.plans, snapshot->Integer("SELECT count(*) FROM plans"));
  for (size_t i = 0; i < cut.keys.size(); ++i) {
    WHET_ASSIGN_OR_RETURN(const bool tuned, HasAnyOf(*snapshot, cut.keys[i]));
    if (!tuned) contents.untuned.push_back(flags.models[i]);
  }
  return contents;
}

absl::Status RunExport(const ExportFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags.plan.store));
  if (IsSameFile(store.db, flags.output)) {
    return BadInput("that would overwrite the database ", store.db, ": export to another file");
  }
  WHET_RETURN_IF_ERROR(CheckReplaceable(flags.output));
  WHET_ASSIGN_OR_RETURN(const Cut cut, ChooseCut(flags));
  // An export may take minutes, so a signal is not made to wait for it.
  const Interrupt interrupt;
  WHET_ASSIGN_OR_RETURN(const std::unique_ptr<DraftFile> draft, DraftSnapshot(flags.output));
  const std::stop_callback discard(interrupt.token(), [&] {
    std::error_code ignored;
    std::filesystem::remove_all(draft->folder(), ignored);
    Interrupt::EndProcess();
  });
  const absl::Status written = DatabaseAdmin::ForReading(store)->Export(cut.request, draft->path());
  if (absl::IsResourceExhausted(written) && store.server.empty()) {
    return absl::ResourceExhaustedError(Cat("cannot write ", flags.output, ": the disk is full"));
  }
  WHET_RETURN_IF_ERROR(written);
  WHET_ASSIGN_OR_RETURN(const SnapshotContents contents,
                        InspectSnapshot(draft->path(), flags, cut));
  WHET_RETURN_IF_ERROR(PutSnapshotInPlace(*draft));

  for (const std::string& model : contents.untuned) {
    Note(Cat("whet: nothing was tuned for ", model, ". Give the flags that `whet tune` was given"));
  }
  if (flags.json) {
    PrintJson({{"output", flags.output},
               {"records", contents.records},
               {"plans", contents.plans},
               {"bytes", contents.bytes}});
  } else {
    PrintLine(flags.output, ": ", Counted(contents.records, "record"), ", ",
              Counted(contents.plans, "plan"), ", ", Counted(contents.bytes, "byte"));
  }
  return absl::OkStatus();
}

}  // namespace

void AddExportCommand(Command db) {
  const auto flags = std::make_shared<ExportFlags>();
  Command command =
      db.Add("export", "Write a snapshot: of everything, or of what some models' builds use",
             {"whet db export backup.db --server tuner:7461",
              "whet db export records.db --model encoder.onnx --dim seq=1..256"});
  command.Argument("OUT.db", flags->output, "The file to write");
  command.RepeatedOption("--model", "MODEL", flags->models,
                         "Keep only what builds of this model use. Here --target, --threads and "
                         "--backends have no default: a flag that is not given stands for all");
  AddModelFlags(command, flags->plan);
  AddStoreFlags(command, flags->plan.store);
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return RunExport(*flags); });
}

}  // namespace whet
