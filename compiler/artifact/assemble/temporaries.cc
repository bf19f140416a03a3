#include "compiler/artifact/assemble/temporaries.h"

#include <algorithm>

#include "proto/status.h"

namespace whet {
namespace {

// A bound on a computed size is often far above what any run comes to.
constexpr int64_t kMostBytesForComputedSizes = int64_t{1} << 30;

bool HasOpenInput(const ModelSignature& signature) {
  return std::ranges::any_of(signature.InputSymbols(), [&](const std::string& symbol) {
    const Dimension& dimension = signature.dimensions.at(symbol);
    return dimension.range.open() || dimension.capped;
  });
}

}  // namespace

absl::StatusOr<std::optional<int64_t>> BoundOf(const Extent& bytes, const ModelSignature& signature,
                                               const SymbolRanges& ranges,
                                               const std::string& what) {
  if (!bytes.is_constant() && HasOpenInput(signature)) return std::optional<int64_t>();
  absl::StatusOr<int64_t> most = MostBytes(bytes, ranges, what);
  if (signature.IsComputed(bytes)) {
    return most.ok() && *most <= kMostBytesForComputedSizes ? std::optional(*most) : std::nullopt;
  }
  if (most.ok()) return std::optional(*most);
  return most.status();
}

Temporaries::Temporaries(const ModelSignature& signature, const Partition& partition,
                         Routine& routine)
    : signature_(signature),
      partition_(partition),
      routine_(routine),
      ranges_(RangesOf(signature.dimensions)),
      typical_(signature.TypicalSizes()) {}

absl::StatusOr<Room> Temporaries::RoomFor(const Extent& bytes, const std::string& what) const {
  WHET_ASSIGN_OR_RETURN(const std::optional<int64_t> most,
                        BoundOf(bytes, signature_, ranges_, what));
  if (most) return Room{*most};
  return Room{std::max<int64_t>(bytes.Evaluate(typical_), 1), /*grows=*/true};
}

absl::StatusOr<int> Temporaries::BufferOf(const std::string& name, const Extent& bytes,
                                          const std::string& what) {
  if (const auto known = routine_.tensors.find(name); known != routine_.tensors.end()) {
    return known->second;
  }
  WHET_ASSIGN_OR_RETURN(const Room room, RoomFor(bytes, what));
  return routine_.tensors[name] = routine_.AddTemporary(room);
}

absl::StatusOr<int> Temporaries::BufferOfPart(const std::string& name, const Part& part,
                                              Type type) {
  if (routine_.tensors.contains(name)) return routine_.tensors[name];
  WHET_ASSIGN_OR_RETURN(const int whole, BufferOf(part.whole, partition_.whole_bytes.at(part.whole),
                                                  "a concatenation"));
  return routine_.tensors[name] = routine_.AddPart(whole, part.offset * ByteSize(type));
}

void Temporaries::NoteWrite(const std::string& name, const Extent& bytes,
                            Routine::Choice& choice) const {
  const auto part = partition_.parts.find(name);
  const bool is_part = part != partition_.parts.end();
  const int buffer = routine_.tensors.at(is_part ? part->second.whole : name);
  if (!routine_.buffers[buffer].room.grows) return;
  choice.rooms.emplace_back(buffer,
                            is_part ? partition_.whole_bytes.at(part->second.whole) : bytes);
}

absl::Status Temporaries::Enlarge(int buffer, const Extent& bytes, const std::string& what,
                                  Routine::Choice& choice) {
  WHET_ASSIGN_OR_RETURN(const Room needed, RoomFor(bytes, what));
  Room& room = routine_.buffers[buffer].room;
  room = {std::max(room.bytes, needed.bytes), room.grows || needed.grows};
  // Another choice may yet make the buffer one that grows.
  if (bytes != 0) choice.rooms.emplace_back(buffer, bytes);
  return absl::OkStatus();
}

}  // namespace whet
