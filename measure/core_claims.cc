#include "measure/core_claims.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <filesystem>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "compiler/runtime/pool.h"
#include "proto/credentials.h"
#include "proto/log.h"
#include "proto/status.h"

namespace whet {
namespace {

using CoreSet = std::bitset<CPU_SETSIZE>;

// The name changes with the format of an entry.
constexpr char kClaimsFile[] = "whet-cores-1";
// Byte N of the file is locked for entry N, and byte kMostEntries + N for core N.
constexpr int kMostEntries = 4096;
// An owner that has just been killed takes a moment to let go.
constexpr absl::Duration kOwnerGrace = absl::Seconds(1);

CoreSet SetOf(const std::vector<int>& cores) {
  CoreSet set;
  for (const int core : cores) set.set(core);
  return set;
}

// With every hardware thread of the cores that `cpus` are on.
CoreSet WholeCores(CoreSet cpus, const std::map<int, int>& core_of) {
  for (const auto& [cpu, core] : core_of) cpus[core] = cpus[core] || cpus[cpu];
  for (const auto& [cpu, core] : core_of) cpus[cpu] = cpus[core];
  return cpus;
}

struct flock LockOn(off_t byte) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

bool TryLockByte(int file, off_t byte) {
  struct flock lock = LockOn(byte);
  return fcntl(file, F_OFD_SETLK, &lock) == 0;
}

bool IsLockedByAnother(int file, off_t byte) {
  struct flock lock = LockOn(byte);
  return fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// Anyone may write to the folder, so no link is followed. O_CREAT alone would be refused where the
// file is another user's.
absl::StatusOr<int> OpenClaims(const std::string& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  const std::string path = Cat(folder, "/", kClaimsFile);
  constexpr int kFlags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  int file = open(path.c_str(), kFlags | O_CREAT | O_EXCL, 0666);
  if (file >= 0) fchmod(file, 0666);
  if (file < 0 && errno == EEXIST) file = open(path.c_str(), kFlags);
  if (file < 0) return absl::ErrnoToStatus(errno, path);
  struct stat status{};
  if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 1) return file;
  close(file);
  return absl::FailedPreconditionError(Cat(path, " is not a plain file"));
}

}  // namespace

// One worker's entry, laid out as in the file. Any bytes make a valid one.
struct CoreClaims::Entry {
  CoreSet cores;
  CoreSet queued_for;
  int64_t queued_ns = 0;  // By WhetNanoseconds, as is the next.
  int64_t heartbeat_ns = 0;
  int64_t owns = 0;
  std::array<char, 104> name = {};
};

struct CoreClaims::Neighbour {
  Entry entry;
  int position;
  bool alive;
};

std::string CoreClaims::DefaultFolder() {
  const std::string folder = Environment("WHET_CORE_CLAIMS");
  return folder.empty() ? "/dev/shm" : folder;
}

CoreClaims::CoreClaims(Options options)
    : options_(std::move(options)), entry_(std::make_unique<Entry>()) {
  entry_->cores = SetOf(options_.cores);
  entry_->owns = options_.own ? 1 : 0;
  options_.name.copy(entry_->name.data(), entry_->name.size());
}

CoreClaims::~CoreClaims() {
  if (file_ >= 0) close(file_);
}

absl::StatusOr<std::unique_ptr<CoreClaims>> CoreClaims::Join(Options options) {
  std::unique_ptr<CoreClaims> claims(new CoreClaims(std::move(options)));
  if (const absl::Status claimed = claims->ClaimEntry(); !claimed.ok()) {
    LogWarning("cannot share cores with other workers", {{"error", Cat(claimed.message())}});
  } else if (claims->options_.own) {
    WHET_RETURN_IF_ERROR(claims->OwnCores());
  }
  return claims;
}

absl::Status CoreClaims::ClaimEntry() {
  WHET_ASSIGN_OR_RETURN(file_, OpenClaims(options_.folder));
  for (position_ = 0; position_ < kMostEntries; ++position_) {
    if (!TryLockByte(file_, position_)) continue;
    Heartbeat();
    return absl::OkStatus();
  }
  close(std::exchange(file_, -1));
  return absl::ResourceExhaustedError(Cat("no seat can be locked in ", options_.folder));
}

absl::Status CoreClaims::OwnCores() {
  const absl::Time until = absl::Now() + kOwnerGrace;
  for (const int core : options_.cores) {
    while (!TryLockByte(file_, kMostEntries + core)) {
      if (absl::Now() > until) return CoreTakenError(core);
      absl::SleepFor(kOwnerGrace / 20);
    }
  }
  return absl::OkStatus();
}

absl::Status CoreClaims::CoreTakenError(int core) const {
  std::string name;
  for (const Neighbour& other : Neighbours()) {
    if (other.entry.owns == 0 || !other.entry.cores[core]) continue;
    name.assign(other.entry.name.begin(),
                std::ranges::find_if_not(other.entry.name, absl::ascii_isgraph));
    break;
  }
  return absl::FailedPreconditionError(Cat("core ", core, " is taken by the worker ", name,
                                           "; stop it, or give --cores that are free"));
}

std::vector<CoreClaims::Neighbour> CoreClaims::Neighbours() const {
  std::vector<Neighbour> neighbours;
  const int64_t alive_since_ns =
      WhetNanoseconds() - absl::ToInt64Nanoseconds(options_.longest_silence);
  Entry entry;
  for (int position = 0; position < kMostEntries; ++position) {
    if (pread(file_, &entry, sizeof(entry), position * sizeof(entry)) != sizeof(entry)) break;
    if (!IsLockedByAnother(file_, position)) continue;
    neighbours.push_back({entry, position, entry.heartbeat_ns >= alive_since_ns});
  }
  return neighbours;
}

absl::StatusOr<std::vector<int>> CoreClaims::Unowned() const {
  if (options_.own) return options_.cores;
  const CoreSet wanted = WholeCores(entry_->cores, options_.core_of);
  std::vector<int> owned;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (wanted[cpu] && IsLockedByAnother(file_, kMostEntries + cpu)) owned.push_back(cpu);
  }
  const CoreSet taken = WholeCores(SetOf(owned), options_.core_of);
  std::vector<int> cores = options_.cores;
  std::erase_if(cores, [&](int core) { return taken[core]; });
  if (cores.empty()) return CoreTakenError(owned.front());
  return cores;
}

std::vector<int> CoreClaims::Share(int least) const {
  if (options_.own) return options_.cores;
  std::vector<Neighbour> workers = Neighbours();
  workers.push_back({*entry_, position_, /*alive=*/true});
  std::ranges::sort(workers, {}, &Neighbour::position);
  CoreSet owned;
  for (const Neighbour& worker : workers) {
    if (worker.entry.owns != 0) owned |= worker.entry.cores;
  }
  owned = WholeCores(owned, options_.core_of);
  std::erase_if(workers, [](const Neighbour& p) { return p.entry.owns != 0 || !p.alive; });

  // Every worker computes the same assignment: a core goes to the worker that can use it and has
  // the fewest so far.
  std::vector<int> counts(workers.size());
  CoreSet assigned;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    int chosen = -1;
    for (int i = 0; !owned[core] && i < std::ssize(workers); ++i) {
      if (workers[i].entry.cores[core] && (chosen < 0 || counts[i] < counts[chosen])) chosen = i;
    }
    if (chosen < 0) continue;
    ++counts[chosen];
    assigned[core] = workers[chosen].position == position_;
  }

  // Workers that must borrow start at different cores.
  std::vector<int> cores = options_.cores;
  std::ranges::rotate(cores, cores.begin() + position_ % std::ssize(cores));
  std::ranges::stable_sort(cores, {}, [&](int core) {
    return assigned[core] ? 0 : owned[core] ? 2 : 1;
  });
  cores.resize(
      std::clamp<int64_t>(std::max<int64_t>(least, assigned.count()), 1, std::ssize(cores)));
  std::ranges::sort(cores);
  return cores;
}

void CoreClaims::Queue(const std::vector<int>& cores) {
  // As in Lamport's bakery: while it reads the clock, a worker counts as the first in the queue.
  entry_->queued_for = WholeCores(SetOf(cores), options_.core_of);
  entry_->queued_ns = 0;
  Heartbeat();
  entry_->queued_ns = WhetNanoseconds();
  Heartbeat();
}

bool CoreClaims::HasTurn() const {
  return std::ranges::none_of(Neighbours(), [&](const Neighbour& other) {
    return other.alive && (other.entry.queued_for & entry_->queued_for).any() &&
           std::tie(other.entry.queued_ns, other.position) < std::tie(entry_->queued_ns, position_);
  });
}

void CoreClaims::Release() {
  entry_->queued_for.reset();
  Heartbeat();
}

void CoreClaims::Heartbeat() {
  entry_->heartbeat_ns = WhetNanoseconds();
  // A worker that cannot write is passed over, like a silent one.
  std::ignore = pwrite(file_, entry_.get(), sizeof(Entry), position_ * sizeof(Entry));
}

}  // namespace whet
