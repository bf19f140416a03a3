#include "client/cli/command.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "client/session/protocol.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr char kMissingRecordsPayload[] = "whet.missing-records";

int ExitStatus(const absl::Status& status) {
  if (status.ok()) return 0;
  if (status.GetPayload(kMissingRecordsPayload).has_value()) return 3;
  const bool bad_input =
      absl::IsInvalidArgument(status) || absl::IsNotFound(status) || absl::IsOutOfRange(status);
  return bad_input ? 2 : 1;
}

std::string ExamplesText(const std::vector<std::string>& examples) {
  return Cat("Examples:\n  ", absl::StrJoin(examples, "\n  "));
}

// "whet job watch", as far as parsing got.
std::string NameOfChosen(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  return chosen.empty() ? app.get_name() : Cat(app.get_name(), " ", NameOfChosen(*chosen.front()));
}

absl::Status RunGuarded(const std::function<absl::Status()>& run) {
  try {
    WHET_RETURN_IF_ERROR(run());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    return absl::DataLossError("cannot write to standard output");
  }
  return absl::OkStatus();
}

CLI::Option* HiddenUnlessDescribed(CLI::Option* option) {
  return option->get_description().empty() ? option->group("") : option;
}

int ParseAndRun(int argc, char** argv, const std::function<void(Command)>& add_commands) {
  CLI::App app("Whet makes a tensor program as fast as this CPU allows, and remembers how.",
               "whet");
  app.set_version_flag("--version", "whet " WHET_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(32);
  app.footer(Cat(ExamplesText({"whet tune model.onnx --time 120s",
                               "whet compile model.onnx --require-tuned -o model.so",
                               "whet run model.so --bench"}),
                 "\n\nExit status: 0 done, 1 failed, 2 bad usage or bad input, 3 a record is "
                 "missing under --require-tuned."));
  std::function<absl::Status()> chosen;
  add_commands(Command(app, chosen));
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::Error& error) {
    std::fprintf(stderr, "whet: %s\nSee `%s --help`.\n", error.what(), NameOfChosen(app).c_str());
    return 2;
  }
  if (!chosen) {
    std::fputs(app.help().c_str(), stderr);
    return 2;
  }
  const absl::Status status = RunGuarded(chosen);
  if (!status.ok()) std::fprintf(stderr, "whet: %s\n", std::string(status.message()).c_str());
  return ExitStatus(status);
}

// If a session started this process, makes it end with the session's host, and returns true.
bool BindToHost() {
  if (std::getenv(session::kHostedVariable) == nullptr) return false;
  unsetenv(session::kHostedVariable);
  fcntl(session::kStatusDescriptor, F_SETFD, FD_CLOEXEC);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  // A host that ended before that call has left the pipe without a reader.
  pollfd status = {session::kStatusDescriptor, POLLOUT};
  if (poll(&status, 1, 0) == 1 && (status.revents & POLLERR) != 0) _exit(1);
  return true;
}

}  // namespace

Command Command::Add(const std::string& name, const std::string& summary,
                     const std::vector<std::string>& examples) {
  return {*app_->add_subcommand(name, summary)->footer(ExamplesText(examples)), *chosen_};
}

Command Command::AddHidden(const std::string& name) {
  return {*app_->add_subcommand(name)->group(""), *chosen_};
}

void Command::Argument(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->type_name("")->required();
}

void Command::Arguments(const std::string& name, std::vector<std::string>& values,
                        const std::string& help) {
  app_->add_option(name, values, help)->type_name("");
}

void Command::Option(const std::string& names, const std::string& placeholder, std::string& value,
                     const std::string& help) {
  HiddenUnlessDescribed(app_->add_option(names, value, help))->type_name(placeholder);
}

void Command::RequiredOption(const std::string& names, const std::string& placeholder,
                             std::string& value, const std::string& help) {
  app_->add_option(names, value, help)->type_name(placeholder)->required();
}

void Command::RepeatedOption(const std::string& names, const std::string& placeholder,
                             std::vector<std::string>& values, const std::string& help) {
  const auto keep = [&values](const CLI::results_t& given) {
    values = given;
    return true;
  };
  HiddenUnlessDescribed(app_->add_option(names, CLI::callback_t(keep), help))
      ->type_name(placeholder)
      ->take_all();
}

void Command::IntegerOption(const std::string& names, int64_t& value, int64_t lowest,
                            int64_t highest, const std::string& help) {
  const auto parse = [&value, names, lowest, highest](const CLI::results_t& given) {
    if (!absl::SimpleAtoi(given.front(), &value) || value < lowest || value > highest) {
      throw CLI::ValidationError(Cat(names, " takes a whole number from ", lowest, " to ", highest,
                                     ", not '", given.front(), "'"));
    }
    return true;
  };
  HiddenUnlessDescribed(app_->add_option(names, CLI::callback_t(parse), help))->type_name("N");
}

void Command::Flag(const std::string& name, bool& value, const std::string& help) {
  HiddenUnlessDescribed(app_->add_flag(name, value, help));
}

void Command::JsonFlag(bool& value) {
  Flag("--json", value, "Print one JSON object on standard output");
}

void Command::OnRun(std::function<absl::Status()> run) {
  app_->callback([chosen = chosen_, run = std::move(run)] { *chosen = run; });
}

absl::Status MissingRecords(const std::string& message) {
  absl::Status status = absl::NotFoundError(message);
  status.SetPayload(kMissingRecordsPayload, absl::Cord());
  return status;
}

int RunCommandLine(int argc, char** argv, const std::function<void(Command)>& add_commands) {
  const bool hosted = BindToHost();
  const int status = ParseAndRun(argc, argv, add_commands);
  if (hosted) {
    const auto byte = static_cast<char>(status);
    if (write(session::kStatusDescriptor, &byte, 1) != 1) return 1;
  }
  return status;
}

}  // namespace whet
