// How a command declares its flags and says how it ended. CLI11 stays behind this header.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace whet {

// A handle on `whet` or one of its commands. Parsing writes to the variables named here, so they
// must live as long as the function given to OnRun: keep them in a shared_ptr that it captures.
class Command {
 public:
  Command(CLI::App& app, std::function<absl::Status()>& chosen) : app_(&app), chosen_(&chosen) {}

  // `examples` are whole command lines, shown at the end of --help.
  Command Add(const std::string& name, const std::string& summary,
              const std::vector<std::string>& examples);
  // A command for Whet's own use, which --help does not list.
  Command AddHidden(const std::string& name);

  // Positional and required. Upper case, as in "MODEL".
  void Argument(const std::string& name, std::string& value, const std::string& help);
  // The same, given any number of times.
  void Arguments(const std::string& name, std::vector<std::string>& values,
                 const std::string& help);
  // `names` is as "--db" or "-o,--output", and `placeholder` as "FILE".
  void Option(const std::string& names, const std::string& placeholder, std::string& value,
              const std::string& help);
  void RequiredOption(const std::string& names, const std::string& placeholder, std::string& value,
                      const std::string& help);
  // Takes one value each time it is given.
  void RepeatedOption(const std::string& names, const std::string& placeholder,
                      std::vector<std::string>& values, const std::string& help);
  void IntegerOption(const std::string& names, int64_t& value, int64_t lowest, int64_t highest,
                     const std::string& help);
  void Flag(const std::string& name, bool& value, const std::string& help);
  // --json.
  void JsonFlag(bool& value);

  // A failure is printed as "whet: MESSAGE". The exit status is 3 for MissingRecords; 2 for
  // InvalidArgument, NotFound and OutOfRange; and 1 for any other.
  void OnRun(std::function<absl::Status()> run);

 private:
  CLI::App* app_;
  std::function<absl::Status()>* chosen_;
};

absl::Status MissingRecords(const std::string& message);

// Parses the command line, runs the command that it names, and returns the exit status.
int RunCommandLine(int argc, char** argv, const std::function<void(Command)>& add_commands);

}  // namespace whet
