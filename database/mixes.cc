#include "database/mixes.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "database/sqlite/errors.h"
#include "proto/mix.h"
#include "proto/status.h"

namespace whet {
namespace {

constexpr size_t kMostSymbols = 10'000;
constexpr int64_t kLargestSize = int64_t{1} << 40;
constexpr size_t kLongestTag = 64;
// Each may have a job. An older one is of no use to later submissions.
constexpr int64_t kMostWaiting = 8;

absl::StatusOr<std::vector<v1::Mix>> ReadMixes(Sqlite& sqlite, const MixOwner& owner,
                                               const char* rest) {
  std::vector<v1::Mix> mixes;
  WHET_RETURN_IF_ERROR(
      sqlite.ForEach(Cat("SELECT mix FROM mixes WHERE model = ? AND target = ? ", rest),
                     {owner.model_key, owner.target}, [&](const Sqlite::Row& row) {
                       v1::Mix& mix = mixes.emplace_back();
                       if (mix.ParseFromString(row.Text(0)) && CheckMix(mix).ok())
                         return absl::OkStatus();
                       return Damaged(sqlite.path(), "a model's sizes cannot be read");
                     }));
  return mixes;
}

}  // namespace

absl::Status CheckMix(const v1::Mix& mix) {
  const auto are_sizes = [](const google::protobuf::Map<std::string, int64_t>& sizes) {
    return sizes.size() <= kMostSymbols && std::all_of(sizes.begin(), sizes.end(), [](auto& size) {
             return size.second >= 0 && size.second <= kLargestSize;
           });
  };
  if (mix.points_size() > kMostMixPoints) {
    return BadInput("a mix may have up to ", kMostMixPoints, " sizes");
  }
  for (const v1::Mix::Point& point : mix.points()) {
    if (!are_sizes(point.dimensions()) || !are_sizes(point.symbols())) {
      return BadInput("a mix has a size that is not valid");
    }
    if (!(point.share() >= 1e-12 && point.share() <= 1.001 && point.run_us() >= 1e-6 &&
          point.run_us() < 1e15 && point.spread() >= 0)) {
      return BadInput("each size of a mix needs a share and a time");
    }
  }
  if (mix.tag().size() > kLongestTag || !std::ranges::all_of(mix.tag(), absl::ascii_isxdigit) ||
      mix.submissions() < 0 || mix.has_plan()) {
    return BadInput("the mix is not valid");
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Mix> LatestMix(Sqlite& sqlite, const MixOwner& owner) {
  WHET_ASSIGN_OR_RETURN(const std::vector<v1::Mix> latest,
                        ReadMixes(sqlite, owner, "ORDER BY id DESC LIMIT 1"));
  return latest.empty() ? v1::Mix() : latest[0];
}

absl::StatusOr<std::vector<v1::Mix>> TunedMixes(Sqlite& sqlite, const MixOwner& owner) {
  return ReadMixes(sqlite, owner, "AND state != 'waiting' ORDER BY id DESC LIMIT 2");
}

absl::Status AddMix(Sqlite& sqlite, const MixOwner& owner, const v1::Mix& mix) {
  return sqlite.Transaction([&]() -> absl::Status {
    WHET_RETURN_IF_ERROR(sqlite.Run(
        "INSERT INTO mixes VALUES (NULL, ?, ?, ?, 'waiting', ?) ON CONFLICT (model, target, tag) "
        "DO UPDATE SET mix = excluded.mix, id = (SELECT max(id) + 1 FROM mixes)",
        {owner.model_key, owner.target, mix.tag(), Sqlite::Blob{mix.SerializeAsString()}}));
    return sqlite.Run(
        "DELETE FROM mixes WHERE id IN (SELECT id FROM mixes WHERE model = ? AND target = ? "
        "  AND state = 'waiting' ORDER BY id DESC LIMIT -1 OFFSET ?)",
        {owner.model_key, owner.target, kMostWaiting});
  });
}

absl::Status NoteMixOutcome(Sqlite& sqlite, const MixOwner& owner, const std::string& tag,
                            MixOutcome outcome) {
  return sqlite.Transaction([&]() -> absl::Status {
    WHET_ASSIGN_OR_RETURN(
        const int64_t id,
        sqlite.Integer("SELECT id FROM mixes WHERE (model, target, tag) = (?, ?, ?)",
                       {owner.model_key, owner.target, tag}));
    if (id == 0) return absl::OkStatus();
    // Every later job of the model would take these sizes over, and fail too.
    if (outcome == MixOutcome::kFailed) {
      return sqlite.Run("DELETE FROM mixes WHERE id = ? AND state != 'complete'", {id});
    }
    const std::string_view state = outcome == MixOutcome::kComplete ? "complete" : "partial";
    WHET_RETURN_IF_ERROR(
        sqlite.Run("UPDATE mixes SET state = ? WHERE id = ? AND state != 'complete'", {state, id}));
    return sqlite.Run(
        "DELETE FROM mixes AS old WHERE model = ? AND target = ? AND EXISTS ("
        "  SELECT 1 FROM mixes WHERE (model, target) = (old.model, old.target) AND id > old.id "
        "  AND (state = 'complete' OR (state = 'partial' AND old.state = 'partial')))",
        {owner.model_key, owner.target});
  });
}

absl::Status CopyMixes(Sqlite& source, const MixOwner& owner, Sqlite& into) {
  WHET_ASSIGN_OR_RETURN(const v1::Mix own, LatestMix(into, owner));
  if (!own.points().empty()) return absl::OkStatus();
  return source.ForEach(
      "SELECT model, target, tag, state, mix FROM mixes "
      "WHERE model = ? AND target = ? AND state != 'waiting' ORDER BY id",
      {owner.model_key, owner.target}, [&](const Sqlite::Row& row) {
        return into.Insert("INSERT INTO mixes VALUES (NULL, ?, ?, ?, ?, ?)", {}, row, 0).status();
      });
}

}  // namespace whet
