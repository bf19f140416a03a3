// Looks up how Whet computes a workload, in a snapshot file or at a daemon. Link Whet::client.
//
//   const whet::Client client = whet::Client::OpenFile("records.db");
//   const whet::Client::Result result = client.Find({{text}});
//
// Needs C++17. Nothing here throws, except for lack of memory, and nothing prints.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace whet {

// Safe to use from several threads. Copies share their connections.
class Client {
 public:
  using Sizes = std::map<std::string, std::int64_t>;

  struct Query {
    // Tensor expressions with any names, as in a .whet file, or a key.
    std::string workload;
    // Of the text's symbols. A symbol may be left out to ask for every size that has a record.
    Sizes sizes = {};
    // As for --target; "host" is the machine that calls. Empty for any that has a record.
    std::string target = "host";
    // 0 means those that `target` spells out, or else 1.
    int threads = 0;
  };

  enum class Match {
    kExact,    // There is a record of this workload, size and target.
    kNear,     // Adapted from a record of another size, target or similar workload.
    kDefault,  // No record was of use, and an analytic model chose the schedule.
  };

  // A measurement, and where it comes from.
  struct Record {
    std::string key;
    Sizes sizes;
    std::string target;
    double best_us = 0;
    double default_us = 0;  // Of the default schedule, on the same scale. 0 if unknown.
    std::string machine;    // That timed it, as a target.
    std::chrono::system_clock::time_point measured;
    std::int64_t trial = 0;  // Its id in the database.
    bool stale = false;      // It was measured with an earlier code generator.
  };

  struct Answer {
    int query = 0;      // A position in the batch.
    std::string key;    // The workload's canonical text, which `sizes` and `schedule` refer to.
    std::string label;  // For people, as in "dense 128x768x3072".
    Sizes sizes;
    std::string target;
    Match match = Match::kDefault;
    // Why the match is not exact, as in "the nearest record is for 4 threads, not 2".
    std::string difference;
    // Always valid for the workload and the target.
    std::string schedule;
    std::string weight_layout;
    // The time of `schedule` if the match is exact, and otherwise 0.
    double best_us = 0;
    // The workload's own record, or the nearest. None for a default.
    std::optional<Record> record;
  };

  enum class Error {
    kNone,
    kBadInput,     // A query, the address or the file.
    kUnavailable,  // The daemon cannot be reached, or is too busy.
    kTimedOut,
    kRefused,  // For lack of a token with the role `read`, or of the right to read the file.
    kOther,
  };

  struct Result {
    Error error = Error::kNone;
    std::string message;
    // In the order of the queries; none after an error. Text that Whet computes as several
    // workloads has an answer for each.
    std::vector<Answer> answers;

    bool ok() const { return error == Error::kNone; }
  };

  // If both are empty, WHET_CA, WHET_TOKEN_FILE and WHET_TOKEN apply, as they do for `whet`.
  struct Access {
    std::string ca_pem;  // The certificates to trust.
    std::string token;
  };

  // These do not wait, and leave it to Find to say what is wrong. The file must exist, and is never
  // changed. `address` is HOST:PORT.
  static Client OpenFile(const std::string& path);
  static Client Connect(const std::string& address, const Access& access = {});

  // Answers up to 10,000 queries in one round trip. A miss is an answer, not an error. Over a file,
  // the deadline is looked at before each workload.
  Result Find(const std::vector<Query>& queries,
              std::chrono::milliseconds timeout = std::chrono::seconds(15)) const;

 private:
  struct Source;
  explicit Client(Source source);

  std::shared_ptr<const Source> source_;
};

}  // namespace whet
