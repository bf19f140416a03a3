#pragma once

#include <cstdint>
#include <string>

namespace whet {

// The text of a small convolutional network with residuals, pools and concatenations. Its input X
// and its outputs have their channels first, and most channel counts are multiples of `block`. Some
// networks have the symbol B for their batch.
std::string RandomNetwork(uint64_t seed, int layers, int block);

}  // namespace whet
