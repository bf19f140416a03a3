#include "client/cli/flags.h"

#include "client/cli/output.h"
#include "client/driver/text.h"
#include "proto/status.h"

namespace whet {

void AddStoreFlags(Command& command, StoreFlags& flags) {
  command.Option("--db", "FILE", flags.db,
                 "The database (default: $WHET_DB, or whet/records.db in $XDG_DATA_HOME)");
  command.Option("--server", "HOST:PORT", flags.server,
                 "A daemon to use instead (default: $WHET_SERVER)");
  AddCredentialFlags(command, flags);
}

void AddCredentialFlags(Command& command, StoreFlags& flags) {
  command.Option("--ca", "FILE", flags.sources.ca,
                 "Use TLS, and trust this certificate (default: $WHET_CA)");
  command.Option("--token-file", "FILE", flags.sources.token_file,
                 "The token for the daemon (default: $WHET_TOKEN_FILE, or $WHET_TOKEN)");
}

absl::StatusOr<Store> ChooseStore(const StoreFlags& flags) {
  if (!flags.db.empty() && !flags.server.empty()) {
    return BadInput("give --db or --server, not both");
  }
  if (!flags.server.empty()) return ChooseServer(flags);
  if (!flags.db.empty() || Environment("WHET_SERVER").empty()) return ChooseDatabase(flags);
  if (Environment("WHET_DB").empty()) return ChooseServer(flags);
  return BadInput("WHET_DB and WHET_SERVER are both set: unset one, or give --db or --server");
}

absl::StatusOr<Store> ChooseLiveStore(const StoreFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const Store store, ChooseStore(flags));
  return LiveStore(store);
}

absl::StatusOr<Store> ChooseDatabase(const StoreFlags& flags) {
  const std::string db = flags.db.empty() ? Environment("WHET_DB") : flags.db;
  if (!db.empty()) return Store{.db = db, .sources = flags.sources};
  std::string folder = Environment("XDG_DATA_HOME");
  if (folder.empty()) {
    const std::string home = Environment("HOME");
    if (home.empty()) return BadInput("neither HOME nor XDG_DATA_HOME is set: give --db FILE");
    folder = Cat(home, "/.local/share");
  }
  return Store{.db = Cat(folder, "/whet/records.db"), .is_default = true, .sources = flags.sources};
}

absl::StatusOr<Store> ChooseServer(const StoreFlags& flags) {
  const std::string server = flags.server.empty() ? Environment("WHET_SERVER") : flags.server;
  if (server.empty()) return BadInput("give --server HOST:PORT, or set WHET_SERVER");
  return DaemonStore(server, flags.sources);
}

void AddPlanFlags(Command& command, PlanFlags& flags) {
  command.Argument("MODEL", flags.model_path, "An .onnx file, or a .whet file of expressions");
  AddModelFlags(command, flags);
  AddStoreFlags(command, flags.store);
  command.Flag("--internal-events", WritesEvents(), "");
}

void AddImportFlags(Command& command, ModelFlags& flags) {
  command.RepeatedOption(
      "--dim", "NAME=SIZE", flags.dims,
      "Narrow a free dimension to N, LO..[HI][:STEP][@TYPICAL,...] or an expression");
  command.RepeatedOption("--shape", "INPUT=SHAPE", flags.shapes,
                         "Set an input's shape, as in x=1x3x224x224");
  command.RepeatedOption("--outputs", "NAME,...", flags.outputs, "Cut the graph at these tensors");
}

void AddModelFlags(Command& command, PlanFlags& flags) {
  AddImportFlags(command, flags.model);
  command.IntegerOption("--threads", flags.threads, 1, 1024,
                        "Threads that the model runs on (default: 1)");
  command.Option("--target", "NAME", flags.target,
                 "host (the default), x86-64-v3, x86-64-v4[+vnni], aarch64[+dotprod], or a "
                 "worker's, from `whet status`. `compile` and `lookup` take a list: A,B");
  command.Option("--backends", "LIST", flags.backends,
                 "What may compute a workload, of llvm (the default), dnnl and blas, and on a GPU "
                 "cuda, cublas and cudnn");
  command.Option("--without", "NAME,...", flags.without,
                 "Implementations not to use; winograd and paired stand for all their forms");
  command.Option("--internal-layouts", "LIST", flags.layouts, "");
}

void AddMissFlags(Command& command, PlanFlags& flags) {
  command.Flag("--require-tuned", flags.require_tuned,
               "Exit with status 3 unless every workload has a record of its own");
  command.Flag("--tune-misses", flags.tune_misses,
               "Queue a job on the daemon for the workloads that have no record");
}

std::string TuneCommandLine(const PlanFlags& flags) {
  std::string line = Cat("whet tune ", ShellQuote(flags.model_path));
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) line += Cat(" ", flag, " ", ShellQuote(value));
  };
  for (const std::string& dim : flags.model.dims) add("--dim", dim);
  for (const std::string& shape : flags.model.shapes) add("--shape", shape);
  for (const std::string& outputs : flags.model.outputs) add("--outputs", outputs);
  if (flags.target != "host") add("--target", flags.target);
  if (flags.backends != kGeneratedBackend) add("--backends", flags.backends);
  add("--without", flags.without);
  if (flags.threads != 0) add("--threads", Cat(flags.threads));
  add("--db", flags.store.db);
  add("--server", flags.store.server);
  if (flags.store.db.empty()) {
    add("--ca", flags.store.sources.ca);
    add("--token-file", flags.store.sources.token_file);
  }
  return line;
}

absl::StatusOr<absl::Duration> ParseJobTime(const std::string& flag, const std::string& text) {
  absl::Duration time;
  if ((!absl::ParseDuration(text, &time) && !absl::ParseDuration(text + "s", &time)) ||
      time <= absl::ZeroDuration() || time > absl::Hours(24 * 365)) {
    return BadInput(flag, " takes a duration such as 90s, 5m or 1h30m, not '", text, "'");
  }
  return time;
}

}  // namespace whet
