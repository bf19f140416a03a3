// Gives the tensors of a run their buffers, and decides which of those grow.
//
// If every input has a closed range, memory is reserved for the largest sizes and a run allocates
// nothing. Only a size that the run computes, and that has no useful bound, then makes a buffer
// grow. If some input is open, all buffers of varying size grow, so memory follows the size in use.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/artifact/executable.h"

namespace whet {

// The most that `bytes` can be, if there is a useful bound. Fails, naming `what`, if closed ranges
// allow more than any machine could hold.
absl::StatusOr<std::optional<int64_t>> BoundOf(const Extent& bytes, const ModelSignature& signature,
                                               const SymbolRanges& ranges, const std::string& what);

// Sizes are in the model's symbols, and `what` is for a message.
class Temporaries {
 public:
  Temporaries(const ModelSignature& signature, const Partition& partition, Routine& routine);

  absl::StatusOr<Room> RoomFor(const Extent& bytes, const std::string& what) const;

  // The buffer of the tensor `name`, which is made on the first call.
  absl::StatusOr<int> BufferOf(const std::string& name, const Extent& bytes,
                               const std::string& what);
  absl::StatusOr<int> BufferOfPart(const std::string& name, const Part& part, Type type);

  // Has `choice` make room for a tensor that it writes, if that grows. The tensor has a buffer.
  void NoteWrite(const std::string& name, const Extent& bytes, Routine::Choice& choice) const;
  // Makes a buffer that `choice` works in large enough for it.
  absl::Status Enlarge(int buffer, const Extent& bytes, const std::string& what,
                       Routine::Choice& choice);

 private:
  const ModelSignature& signature_;
  const Partition& partition_;
  Routine& routine_;
  SymbolRanges ranges_;
  Sizes typical_;
};

}  // namespace whet
