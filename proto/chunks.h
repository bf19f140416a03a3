#pragma once

#include <istream>

#include "proto/admin.pb.h"

namespace whet {

// Writes the rest of `file` to a gRPC stream, at either end of a call. Returns
// whether all of it went.
template <typename Writer>
bool SendChunks(std::istream& file, Writer& writer) {
  constexpr size_t kChunkBytes = 1 << 20;
  v1::Chunk chunk;
  std::string& data = *chunk.mutable_data();
  while (file) {
    data.resize(kChunkBytes);
    data.resize(file.read(data.data(), kChunkBytes).gcount());
    if (!data.empty() && !writer.Write(chunk)) return false;
  }
  return file.eof();
}

}  // namespace whet
