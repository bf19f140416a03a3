#include "client/session/tuning/command.h"

namespace whet::session {

std::string RunTune(const Engine& engine, const std::vector<SeenSize>& sizes,
                    const std::string& flag, const Observer& observer) {
  Json list = Json::array();
  for (const SeenSize& size : sizes) {
    list.push_back(
        {{"shapes", size.shapes}, {"seconds", size.seconds}, {"run_seconds", size.run_seconds}});
  }
  ChildResult result;
  const auto run = [&](ChildCommand command) {
    command.arguments.insert(command.arguments.end(),
                             {"--json", "--internal-events", "--internal-sizes", flag});
    command.input = TextOf(list);
    command.stops_gracefully = !observer.in_background;
    result = RunChild(command, observer);
  };
  engine.WithModel("tune", run, observer);
  result.Check();
  return result.output;
}

}  // namespace whet::session
