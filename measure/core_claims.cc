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

// The name changes with the format of a seat.
constexpr char kClaimsFile[] = "whet-cores-1";
// Byte N of the file is locked for seat N, and byte kMostSeats + N for core N.
constexpr int kMostSeats = 4096;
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

// As it is in the file. Any bytes are a valid one.
struct CoreClaims::Seat {
  CoreSet cores;
  CoreSet queued_for;
  int64_t queued_ns = 0;  // By WhetNanoseconds, as is the next.
  int64_t beat_ns = 0;
  int64_t owns = 0;
  std::array<char, 104> name = {};
};

struct CoreClaims::Neighbour {
  Seat seat;
  int position;
  bool awake;
};

std::string CoreClaims::DefaultFolder() {
  const std::string folder = Environment("WHET_CORE_CLAIMS");
  return folder.empty() ? "/dev/shm" : folder;
}

CoreClaims::CoreClaims(Options options)
    : options_(std::move(options)), seat_(std::make_unique<Seat>()) {
  seat_->cores = SetOf(options_.cores);
  seat_->owns = options_.own ? 1 : 0;
  options_.name.copy(seat_->name.data(), seat_->name.size());
}

CoreClaims::~CoreClaims() {
  if (file_ >= 0) close(file_);
}

absl::StatusOr<std::unique_ptr<CoreClaims>> CoreClaims::Join(Options options) {
  std::unique_ptr<CoreClaims> claims(new CoreClaims(std::move(options)));
  if (const absl::Status seated = claims->TakeSeat(); !seated.ok()) {
    LogWarning("cannot share cores with other workers", {{"error", Cat(seated.message())}});
  } else if (claims->options_.own) {
    WHET_RETURN_IF_ERROR(claims->OwnCores());
  }
  return claims;
}

absl::Status CoreClaims::TakeSeat() {
  WHET_ASSIGN_OR_RETURN(file_, OpenClaims(options_.folder));
  for (position_ = 0; position_ < kMostSeats; ++position_) {
    if (!TryLockByte(file_, position_)) continue;
    Beat();
    return absl::OkStatus();
  }
  close(std::exchange(file_, -1));
  return absl::ResourceExhaustedError(Cat("no seat can be locked in ", options_.folder));
}

absl::Status CoreClaims::OwnCores() {
  const absl::Time until = absl::Now() + kOwnerGrace;
  for (const int core : options_.cores) {
    while (!TryLockByte(file_, kMostSeats + core)) {
      if (absl::Now() > until) return Refusal(core);
      absl::SleepFor(kOwnerGrace / 20);
    }
  }
  return absl::OkStatus();
}

absl::Status CoreClaims::Refusal(int core) const {
  std::string name;
  for (const Neighbour& other : Neighbours()) {
    if (other.seat.owns == 0 || !other.seat.cores[core]) continue;
    name.assign(other.seat.name.begin(),
                std::ranges::find_if_not(other.seat.name, absl::ascii_isgraph));
    break;
  }
  return absl::FailedPreconditionError(Cat("core ", core, " is taken by the worker ", name,
                                           "; stop it, or give --cores that are free"));
}

std::vector<CoreClaims::Neighbour> CoreClaims::Neighbours() const {
  std::vector<Neighbour> neighbours;
  const int64_t awake_since_ns =
      WhetNanoseconds() - absl::ToInt64Nanoseconds(options_.longest_silence);
  Seat seat;
  for (int position = 0; position < kMostSeats; ++position) {
    if (pread(file_, &seat, sizeof(seat), position * sizeof(seat)) != sizeof(seat)) break;
    if (!IsLockedByAnother(file_, position)) continue;
    neighbours.push_back({seat, position, seat.beat_ns >= awake_since_ns});
  }
  return neighbours;
}

absl::StatusOr<std::vector<int>> CoreClaims::Unowned() const {
  if (options_.own) return options_.cores;
  const CoreSet wanted = WholeCores(seat_->cores, options_.core_of);
  std::vector<int> owned;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (wanted[cpu] && IsLockedByAnother(file_, kMostSeats + cpu)) owned.push_back(cpu);
  }
  const CoreSet taken = WholeCores(SetOf(owned), options_.core_of);
  std::vector<int> cores = options_.cores;
  std::erase_if(cores, [&](int core) { return taken[core]; });
  if (cores.empty()) return Refusal(owned.front());
  return cores;
}

std::vector<int> CoreClaims::Share(int least) const {
  if (options_.own) return options_.cores;
  std::vector<Neighbour> players = Neighbours();
  players.push_back({*seat_, position_, /*awake=*/true});
  std::ranges::sort(players, {}, &Neighbour::position);
  CoreSet owned;
  for (const Neighbour& player : players) {
    if (player.seat.owns != 0) owned |= player.seat.cores;
  }
  owned = WholeCores(owned, options_.core_of);
  std::erase_if(players, [](const Neighbour& p) { return p.seat.owns != 0 || !p.awake; });

  // Every worker deals alike: each core to whoever can use it and has the fewest so far.
  std::vector<int> counts(players.size());
  CoreSet dealt;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    int taker = -1;
    for (int i = 0; !owned[core] && i < std::ssize(players); ++i) {
      if (players[i].seat.cores[core] && (taker < 0 || counts[i] < counts[taker])) taker = i;
    }
    if (taker < 0) continue;
    ++counts[taker];
    dealt[core] = players[taker].position == position_;
  }

  // Workers that must borrow start at different cores.
  std::vector<int> cores = options_.cores;
  std::ranges::rotate(cores, cores.begin() + position_ % std::ssize(cores));
  std::ranges::stable_sort(cores, {}, [&](int core) {
    return dealt[core] ? 0 : owned[core] ? 2 : 1;
  });
  cores.resize(std::clamp<int64_t>(std::max<int64_t>(least, dealt.count()), 1, std::ssize(cores)));
  std::ranges::sort(cores);
  return cores;
}

void CoreClaims::Queue(const std::vector<int>& cores) {
  // As in Lamport's bakery: while it reads the clock, a worker counts as the first in the queue.
  seat_->queued_for = WholeCores(SetOf(cores), options_.core_of);
  seat_->queued_ns = 0;
  Beat();
  seat_->queued_ns = WhetNanoseconds();
  Beat();
}

bool CoreClaims::HasTurn() const {
  return std::ranges::none_of(Neighbours(), [&](const Neighbour& other) {
    return other.awake && (other.seat.queued_for & seat_->queued_for).any() &&
           std::tie(other.seat.queued_ns, other.position) < std::tie(seat_->queued_ns, position_);
  });
}

void CoreClaims::Release() {
  seat_->queued_for.reset();
  Beat();
}

void CoreClaims::Beat() {
  seat_->beat_ns = WhetNanoseconds();
  // A worker that cannot write is passed over, like a silent one.
  std::ignore = pwrite(file_, seat_.get(), sizeof(Seat), position_ * sizeof(Seat));
}

}  // namespace whet
