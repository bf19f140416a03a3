#include <memory>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "proto/status.h"
#include "tuner/service/access/tokens.h"

namespace whet {
namespace {

struct TokenFlags {
  std::string name;
  std::string role;
  std::string file;
};

absl::Status PrintNewToken(const TokenFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const Role role, ParseRole(flags.role));
  WHET_ASSIGN_OR_RETURN(const std::string token, AddToken(flags.file, flags.name, role));
  PrintLine(token);
  return absl::OkStatus();
}

}  // namespace

void AddTokenCommand(Command whet) {
  const std::string add_example = "whet token add ci --role submit --tokens tokens > ci.token";
  const std::string revoke_example = "whet token revoke ci --tokens tokens";
  Command token = whet.Add("token", "Add or revoke a token, whether the daemon runs or not",
                           {add_example, revoke_example});
  Command add = token.Add("add", "Print a new token, and store only its hash", {add_example});
  Command revoke = token.Add("revoke", "Refuse a token from its next call on", {revoke_example});
  const auto flags = std::make_shared<TokenFlags>();
  for (Command command : {add, revoke}) {
    command.Argument("NAME", flags->name, "Whose token it is");
    command.RequiredOption("--tokens", "FILE", flags->file, "The file that `whet serve` is given");
  }
  add.RequiredOption("--role", "ROLE", flags->role, "read, submit, worker or admin");
  add.OnRun([flags] { return PrintNewToken(*flags); });
  revoke.OnRun([flags] { return RevokeToken(flags->file, flags->name); });
}

}  // namespace whet
