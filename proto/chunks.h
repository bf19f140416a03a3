#pragma once

#include <istream>

#include "proto/admin.pb.h"

namespace whet {

inline constexpr size_t kChunkBytes = 1 << 20;

// Writes the rest of `file` to a client's or a server's stream. Returns whether all was sent.
template <typename Writer>
bool SendChunks(std::istream& file, Writer& writer) {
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
