#pragma once

namespace whet {

inline constexpr const char* kDenseText = R"(
  input X: f32[M, 768]
  const W: f32[389, 768]
  output Y[m, n]: f32[M, 389] = sum(k < 768, X[m, k] * W[n, k]))";

inline constexpr const char* kConvolutionText = R"(
  input X: f32[56, 56, 64]
  const K: f32[64, 64, 3, 3]
  output Y[h, w, n]: f32[56, 56, 64] =
      sum(r < 3, s < 3, c < 64, pad(X[h + r - 1, w + s - 1, c], 0) * K[n, c, r, s]))";

// A depthwise convolution and the 1x1 that follows it.
inline constexpr const char* kSeparableText = R"(
  input X: f32[112, 112, 96]
  const D: f32[96, 3, 3]
  const P: f32[32, 96]
  let F[h, w, c]: f32[112, 112, 96] = sum(r < 3, s < 3, pad(X[h + r - 1, w + s - 1, c], 0) * D[c, r, s])
  output Y[h, w, n]: f32[112, 112, 32] = sum(c < 96, F[h, w, c] * P[n, c]))";

}  // namespace whet
