// oneDNN's sums of u8 times i8 can be wrong in two ways. Without VNNI it adds pairs of products in
// 16 bits, which saturates; and it passes the finished sum through an f32, which rounds it above
// 2^24. Both are avoided by writing the weights as a sum of smaller ones, and adding up the
// results.
#pragma once

#include <stdbool.h>

#include "compiler/runtime/libraries/piece.h"

// Whether the implementation of this name may saturate.
bool WhetMaySaturate(const char* implementation);

// How many parts the piece's weights need, whatever the source. If `narrow`, none exceeds 64.
int WhetCountParts(const struct WhetOperation* operation, const int8_t* weights, bool narrow);

// The bytes from the piece's first weight to its last.
size_t WhetPartBytes(const struct WhetOperation* operation);
// Writes a part with the strides of the weights.
void WhetWritePart(const struct WhetOperation* operation, const int8_t* weights, int part,
                   int parts, int8_t* written);

// Adds `sums`, which has the result's strides, to the result.
void WhetAddSums(const struct WhetOperation* operation, const int32_t* sums, int32_t* result);
