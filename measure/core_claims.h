// How the workers of one host keep off each other's cores, whoever runs them.
//
// They share one file, in which each has an entry. A worker that was given its cores owns them. The
// cores that nobody owns are divided among the others, so a worker that is alone has them all. A
// lease may need more cores than its worker's share, and shares change as workers come and go, so
// each worker also queues for the cores that it is about to use, first come first served.
//
// Cores are named by CPU number. To own or to queue for one hardware thread of a core is to keep
// others off the rest of it, except that two owners of one core's threads take turns.
//
// Entries and ownership are file locks, which end with their process. A worker that has sent no
// heartbeat for a few seconds, such as a stopped one, gets no share and is skipped in the queue.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace whet {

// Use it from one thread. If the file cannot be used, the worker counts as alone.
class CoreClaims {
 public:
  struct Options {
    std::string name;
    std::vector<int> cores;  // All that the worker may use, rising.
    bool own = false;
    std::string folder = DefaultFolder();
    absl::Duration longest_silence = absl::Seconds(5);
    std::map<int, int> core_of;  // As in CoreSupply. A CPU that is missing is a core of its own.
  };

  // $WHET_CORE_CLAIMS, which tests set, or else /dev/shm.
  static std::string DefaultFolder();

  // Fails with FailedPrecondition, naming the owner, if a core that is to be owned has one.
  static absl::StatusOr<std::unique_ptr<CoreClaims>> Join(Options options);
  CoreClaims(const CoreClaims&) = delete;
  CoreClaims& operator=(const CoreClaims&) = delete;
  ~CoreClaims();

  // Those of the worker's cores of which no other owns a thread. Fails, naming an owner, if there
  // are none.
  absl::StatusOr<std::vector<int>> Unowned() const;

  // The worker's share of the cores, and as many of its others as it takes to make `least`.
  std::vector<int> Share(int least) const;

  // Joins the queue for `cores`, and stays in it, holding them, until Release.
  void Queue(const std::vector<int>& cores);
  bool HasTurn() const;
  void Release();

  // Shows that the worker is alive. Call it well within `longest_silence` of the last.
  void Heartbeat();

 private:
  struct Entry;
  struct Neighbour;

  explicit CoreClaims(Options options);
  absl::Status ClaimEntry();
  absl::Status OwnCores();
  std::vector<Neighbour> Neighbours() const;
  absl::Status CoreTakenError(int core) const;

  Options options_;
  int file_ = -1;
  int position_ = 0;
  std::unique_ptr<Entry> entry_;
};

}  // namespace whet
