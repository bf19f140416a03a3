// Workloads for a GPU, beside those of tests/compiler/backends/layers.h.
#pragma once

namespace whet {

inline constexpr const char* kAttentionScores = R"(
  input q: f32[B, S, 24]
  input k: f32[B, S, 24]
  input mask: f32[B, S]
  output y[b, h, i, j]: f32[B, 3, S, S] =
      sum(r < 8, q[b, i, 8 * h + r] * k[b, j, 8 * h + r]) * 0.35 + mask[b, j]
)";

inline constexpr const char* kChannelsFirst = R"(
  input x: f32[B, 4, 5, 7]
  const w: f32[6, 4, 3, 3]
  const b: f32[6]
  output y[n, c, i, j]: f32[B, 6, 5, 7] = min(max(
      sum(k < 4, r < 3, s < 3, pad(x[n, k, i + r - 1, j + s - 1], 0) * w[c, k, r, s]) + b[c], 0), 6)
)";

inline constexpr const char* kAveragePool = R"(
  input x: f32[8, 6, 5]
  output y[i, j, c]: f32[4, 3, 5] = sum(r < 2, s < 2, x[2 * i + r, 2 * j + s, c]) / 4
)";

inline constexpr const char* kLayerNorm = R"(
  input x: f32[M, 300]
  const g: f32[300]
  const b: f32[300]
  let mean[m]: f32[M] = sum(r < 300, x[m, r]) / 300
  let scale[m]: f32[M] = 1 / sqrt(sum(r < 300, d * d where d = x[m, r] - mean[m]) / 300 + 1e-5)
  output y[m, n]: f32[M, 300] = (x[m, n] - mean[m]) * scale[m] * g[n] + b[n]
)";

}  // namespace whet
