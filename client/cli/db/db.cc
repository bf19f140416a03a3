#include <cmath>
#include <csignal>
#include <iostream>
#include <memory>
#include <sstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "client/cli/commands.h"
#include "client/cli/db/admin.h"
#include "client/cli/flags.h"
#include "client/cli/output.h"
#include "client/driver/files.h"
#include "proto/status.h"

namespace whet {
namespace {

struct DbFlags {
  StoreFlags store;
  std::string input;
  std::string older_than = "30d";
  bool json = false;
};

absl::Status RunImport(const DbFlags& flags, const Store& store) {
  if (IsSameFile(flags.input, store.db)) return BadInput(flags.input, " is the database itself");
  WHET_ASSIGN_OR_RETURN(const auto admin, DatabaseAdmin::ForWriting(store));
  WHET_ASSIGN_OR_RETURN(const v1::ImportResponse tally, admin->Import(flags.input));
  if (flags.json) {
    PrintJson({{"added", tally.added()},
               {"rivals", tally.rivals()},
               {"known", tally.known()},
               {"skipped", tally.skipped()},
               {"plans", tally.plans()},
               {"jobs", std::vector(tally.jobs().begin(), tally.jobs().end())}});
    return absl::OkStatus();
  }
  std::cout << "Added " << Counted(tally.added(), "record") << " and "
            << Counted(tally.plans(), "plan") << "; " << tally.known() << " known already.\n";
  if (tally.skipped() > 0) {
    std::cout << "Skipped " << Counted(tally.skipped(), "record")
              << " of another version of Whet.\n";
  }
  if (tally.rivals() > 0) {
    std::cout << Counted(tally.rivals(), "rival") << " to be timed beside the records here, by "
              << (tally.jobs().empty() ? "the next `whet tune` that needs them, or by `whet serve`"
                                       : Cat("job ", absl::StrJoin(tally.jobs(), " and job ")))
              << ".\n";
  }
  return absl::OkStatus();
}

absl::Status RunDump(const DbFlags& flags, const Store& store) {
  // So that a limit on the size of files fails the sort's temporary one as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  if (!flags.json) return DatabaseAdmin::ForReading(store)->Dump(std::cout);
  std::ostringstream text;
  WHET_RETURN_IF_ERROR(DatabaseAdmin::ForReading(store)->Dump(text));
  const std::vector<std::string> lines = absl::StrSplit(text.str(), '\n', absl::SkipEmpty());
  PrintJson({{"lines", lines}});
  return absl::OkStatus();
}

absl::Status RunCheck(const DbFlags& flags, const Store& store) {
  WHET_ASSIGN_OR_RETURN(const v1::CheckResponse found, DatabaseAdmin::ForReading(store)->Check());
  const std::vector<std::string> faults(found.faults().begin(), found.faults().end());
  if (flags.json) {
    PrintJson({{"ok", faults.empty()}, {"faults", faults}});
  } else if (faults.empty()) {
    std::cout << "ok\n";
  }
  if (faults.empty()) return absl::OkStatus();
  return absl::DataLossError(
      Cat(store.server.empty() ? store.db : Cat("the database at ", store.server), " has ",
          Counted(std::ssize(faults), "fault"), ":\n  ", absl::StrJoin(faults, "\n  ")));
}

absl::StatusOr<absl::Duration> ParseAge(const std::string& text) {
  absl::Duration age;
  double days = 0;
  if (text.ends_with('d') && absl::SimpleAtod(text.substr(0, text.size() - 1), &days) &&
      std::isfinite(days)) {
    age = days * absl::Hours(24);
  } else if (!absl::ParseDuration(text, &age)) {
    age = -absl::InfiniteDuration();
  }
  if (age >= absl::ZeroDuration()) return age;
  return BadInput("--older-than takes an age such as 30d, 12h or 0, not '", text, "'");
}

absl::Status RunPrune(const DbFlags& flags, const Store& store) {
  WHET_ASSIGN_OR_RETURN(const absl::Duration age, ParseAge(flags.older_than));
  v1::PruneRequest request;
  request.set_older_than_ms(absl::ToInt64Milliseconds(age));
  WHET_ASSIGN_OR_RETURN(const auto admin, DatabaseAdmin::ForWriting(store));
  WHET_ASSIGN_OR_RETURN(const v1::PruneResponse tally, admin->Prune(request));
  if (flags.json) {
    PrintJson({{"trials", tally.trials()}, {"freed_bytes", tally.freed_bytes()}});
  } else {
    std::cout << "Dropped " << Counted(tally.trials(), "losing trial") << " older than "
              << flags.older_than << ", and freed " << Counted(tally.freed_bytes(), "byte")
              << ".\n";
  }
  return absl::OkStatus();
}

}  // namespace

void AddDbCommand(Command whet) {
  Command db = whet.Add("db", "Export, merge, list, check or prune a database",
                        {"whet db export records.db --model model.onnx", "whet db check"});
  AddExportCommand(db);

  const auto flags = std::make_shared<DbFlags>();
  const auto add = [&](const char* name, const char* summary, const char* example, auto run) {
    Command command = db.Add(name, summary, {example});
    AddStoreFlags(command, flags->store);
    command.JsonFlag(flags->json);
    command.OnRun([flags, run]() -> absl::Status {
      WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags->store));
      return run(*flags, store);
    });
    return command;
  };
  add("import", "Merge another database in; records that differ are timed side by side",
      "whet db import laptop.db --server tuner:7461", RunImport)
      .Argument("IN.db", flags->input, "A database or a snapshot");
  add("dump", "Print the records and plans as sorted lines, for diffs",
      "whet db dump --db records.db", RunDump);
  add("check", "Look for damage; exit with status 1 if there is any",
      "whet db check --db records.db", RunCheck);
  add("prune", "Drop old losing trials, never a record, and shrink the file",
      "whet db prune --older-than 7d", RunPrune)
      .Option("--older-than", "AGE", flags->older_than,
              "As in 12h or 7d; 0 for all (default: 30d)");
}

}  // namespace whet
